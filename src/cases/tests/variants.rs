//! Built-in variants, users' files, and switches given on the command line.

use super::{assert_refused, toml_file};
use crate::cases::Variant;
use crate::ggml::Device;
use crate::numerics::precision::Environment;

fn find(name: &str) -> anyhow::Result<Variant> {
    Variant::find(name, &Variant::catalogue(None)?)
}

fn environment(settings: &[(&str, &str)]) -> Environment {
    settings.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn built_in_variants_pass_the_checks_of_a_users_file() {
    let reloaded = Variant::catalogue(Some(toml_file(crate::util::data::VARIANTS).path())).unwrap();
    assert_eq!(reloaded.len(), Variant::catalogue(None).unwrap().len(), "two variants share a name");
}

#[test]
fn a_variant_is_found_by_name_or_made_of_switches() {
    assert!(find("Default").unwrap().is_plain());
    assert!(!find("graphs-on").unwrap().is_plain());
    assert_eq!(find("A=1+B_2=x=y").unwrap().env, environment(&[("A", "1"), ("B_2", "x=y")]));
    assert_refused(find("graph-on"), "did you mean `graphs-on`");
    assert_refused(find("A=1+B"), "unknown variant");
    assert_refused(find("=1"), "not the name of an environment variable");
}

#[test]
fn thread_counts_and_plugins_are_named_by_pattern() {
    assert_eq!(find("Threads-12").unwrap().threads, Some(12));
    assert_refused(find("threads-70000"), "from 1 to 512");
    assert_refused(find("threads-many"), "unknown variant");
    let (plain, repacking) = (find("isa-haswell").unwrap(), find("isa-haswell-repack").unwrap());
    assert_eq!((repacking.plugin.as_deref(), repacking.repack), (Some("haswell"), true));
    assert!(plain.stands_in_for(&repacking));
    assert!(["default", "isa-x64", "repack"].iter().all(|name| !find(name).unwrap().stands_in_for(&repacking)));
}

#[test]
fn a_users_file_replaces_variants_by_name() {
    let load = |text| Variant::catalogue(Some(toml_file(text).path()));
    let catalogue = load("[[variant]]\nname = 'graphs-off'\nenv = { MINE = '1' }").unwrap();
    assert_eq!(Variant::find("graphs-off", &catalogue).unwrap().env, environment(&[("MINE", "1")]));
    assert_refused(load("[[variant]]\nname = 'a,b'"), "no name for a variant");
    assert_refused(load("[[variant]]\nname = 'a'\nunset = ['A B']"), "not the name of an environment variable");
    assert_refused(load("[[variant]]\nname = 'a'\nsame_bits_as = 'b'"), "same_bits_as");
    assert_refused(load("[[variant]]\nname = 'a'\nafter = 'MULMAT()'"), "`after`");
    assert_refused(load("[[variant]]\nname = 'a'\nenvironment = {}"), "environment");
}

#[test]
fn variants_suit_their_backends_and_features() {
    let (cpu, mut cuda) = (Device::imagined("CPU"), Device::imagined("CUDA"));
    let graphs = find("graphs-on").unwrap();
    assert!(find("default").unwrap().is_default_for(&cpu));
    assert!(graphs.is_default_for(&cuda) && !graphs.is_default_for(&cpu));
    assert!(graphs.is_ignored_by(&cuda));
    cuda.features.push("USE_GRAPHS".into());
    assert!(!graphs.is_ignored_by(&cuda));
}

#[test]
fn a_worker_inherits_what_the_variant_neither_sets_nor_unsets() {
    let mut variant = find("default").unwrap();
    assert_eq!(variant.environment()["PATH"], std::env::var("PATH").unwrap());
    variant.unset.push("PATH".into());
    assert!(!variant.environment().contains_key("PATH"));
    assert_eq!(find("PATH=mine").unwrap().environment()["PATH"], "mine");
}
