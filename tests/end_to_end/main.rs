//! The `ggml-conform` command, as people use it.

mod audit;
mod builds;
mod calls;
mod captures;
mod causes;
mod command;
mod compare;
mod cpu_variants;
mod explain;
mod extended;
mod findings;
mod fuzz;
mod gpu;
mod install;
mod mock_cuda;
mod models;
mod planted;
mod remote;
mod results;
mod selftest;
mod stand_in;
mod stock;
mod untested;
mod usage;
mod weights;

use std::process::ExitCode;

use libtest_mimic::Trial;

type Tests = &'static [(&'static str, fn())];

#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: $crate::Tests = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

fn main() -> ExitCode {
    models::server::serve_if_asked();
    let Some(arguments) = ggml_conform::libtest_arguments() else { return ExitCode::SUCCESS };
    let (bundled, shared) = (cfg!(feature = "bundled"), builds::shared().is_some());
    let groups = [
        (usage::TESTS, bundled),
        (stock::TESTS, bundled),
        (selftest::TESTS, bundled),
        (fuzz::TESTS, bundled),
        (weights::TESTS, bundled),
        (install::TESTS, cfg!(target_os = "linux")),
        (results::formats::TESTS, bundled),
        (results::baseline::TESTS, bundled),
        (results::brief::TESTS, bundled),
        (results::console::TESTS, bundled),
        (results::earlier_passes::TESTS, bundled),
        (results::earlier_passes::BUILD_TESTS, shared),
        (results::shards::TESTS, bundled),
        (results::files::TESTS, bundled),
        (results::gaps::TESTS, bundled),
        (results::gaps::BUILD_TESTS, shared),
        (results::privacy::TESTS, shared),
        (results::page::TESTS, results::has_browser()),
        (models::TESTS, true),
        (audit::TESTS, shared && cfg!(target_os = "linux")),
        (builds::TESTS, shared),
        (planted::TESTS, shared),
        (remote::TESTS, shared && cfg!(target_os = "linux")),
        (captures::TESTS, bundled),
        (captures::BUILD_TESTS, bundled && shared),
        (findings::TESTS, shared && bundled),
        (compare::TESTS, shared),
        (calls::TESTS, shared),
        (untested::TESTS, shared),
        (cpu_variants::TESTS, shared),
        (explain::TESTS, bundled),
        (causes::TESTS, bundled),
        (causes::slow::TESTS, false),
        (extended::TESTS, shared),
        (mock_cuda::TESTS, shared && cfg!(target_os = "linux")),
        (gpu::TESTS, gpu::is_present()),
        (gpu::BUILD_TESTS, gpu::is_present() && gpu::cuda_build().is_some()),
    ];
    let trials = groups.into_iter().flat_map(|(tests, can_run)| {
        tests.iter().map(move |&(name, test)| {
            let run = move || {
                test();
                Ok(())
            };
            Trial::test(name.trim_start_matches("end_to_end::"), run).with_ignored_flag(!can_run)
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
