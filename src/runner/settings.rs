//! The flags that say where and how cases run.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, OsStringValueParser, TypedValueParser};
use clap::{Args, FromArgMatches};

use super::pool::sanitizer::Tool;
use super::spinning::{ThreadSample, spins};
use crate::cases::Setup;
use crate::ggml::Device;
use crate::util::platform;
use crate::util::text::shell_word;

const DEFAULT_THREADS: u16 = 2;
/// What a job's threads, their heaps and its workers' windows take of the process's limit, whatever its case.
const JOB_BYTES: usize = 96 << 20;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Targets")]
pub struct Settings {
    /// A ggml build: a build tree, its bin or lib folder, an install prefix, Ollama's folder, or `bundled` [default: bundled]
    #[arg(long, value_name = "DIR", env = "GGML_CONFORM_DIR", value_parser = build())]
    pub ggml: Vec<Build>,

    /// Devices such as CUDA0 or CPU, or `kernels` for our own CUDA kernels [default: every GPU of the build, else its CPU]
    #[arg(short = 'b', value_name = "DEVICE,..", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub devices: Vec<String>,

    /// Start workers through the command in GGML_CONFORM_REMOTE, such as an emulator or `ssh board ./ggml-conform`
    #[arg(long, conflicts_with = "sanitizer")]
    pub remote: bool,

    /// Sets of backend switches to run under, by name or as VAR=VALUE+VAR=VALUE [default: all that suit the backend]
    #[arg(long = "variant", value_name = "NAME,..", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub variants: Vec<String>,

    /// More variants, in TOML
    #[arg(long, value_name = "FILE")]
    pub variant_file: Option<PathBuf>,

    /// A CPU backend's thread count, which can change its results [default: 2, or 1 for a build without OpenMP]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    pub threads: Option<u16>,

    /// Cases that run at once [default: the number of cores, and 16 more to test a GPU]
    #[arg(short = 'j', value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// The memory that cases may take at once, such as 8GiB [default: half of what this process may use]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    max_memory: Option<usize>,

    /// How long the backend may take for one case
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    pub timeout: Duration,

    /// Give the backend one of the faults of `selftest --list`
    #[arg(long, value_name = "FAULT", value_parser = NonEmptyStringValueParser::new())]
    pub plant: Option<String>,

    /// With a case's id, this fixes its inputs
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Judging")]
    pub seed: u64,

    /// Also fail on known faults, and on results that overflow f16 (verdict `range`)
    #[arg(long, help_heading = "Judging")]
    pub strict: bool,

    /// A precision profile in TOML, in place of the built-in one
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    pub profile: Option<PathBuf>,

    /// More known findings, in TOML
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    pub known: Vec<PathBuf>,

    /// Record the CUDA kernels of each judged call, with CUPTI
    #[arg(long, help_heading = "Judging", conflicts_with = "sanitizer")]
    pub trace: bool,

    /// Run each case under NVIDIA Compute Sanitizer
    #[arg(long, value_enum, value_name = "TOOL", help_heading = "Judging")]
    pub sanitizer: Option<Tool>,

    /// The variables and library overrides that every worker gets.
    #[arg(skip)]
    pub setup: Setup,

    /// The model whose weights the cases have.
    #[arg(skip)]
    pub model: Option<PathBuf>,

    /// The capture that the cases are from.
    #[arg(skip)]
    pub capture: Option<PathBuf>,

    /// How many other compared arms share the machine.
    #[arg(skip)]
    pub other_arms: usize,

    /// Whether calls are timed, which a tracer would slow.
    #[arg(skip)]
    pub is_timed: bool,

    #[arg(skip)]
    pub thread_sample: ThreadSample,
}

/// What `--ggml` names: a folder, or with `None` the bundled ggml.
#[derive(Clone, Debug)]
pub struct Build(pub Option<PathBuf>);

fn build() -> impl TypedValueParser<Value = Build> {
    OsStringValueParser::new().try_map(|word| match word.to_str() {
        Some("") => {
            Err("--ggml or GGML_CONFORM_DIR is empty; name a build's folder, or `bundled` for the bundled ggml")
        }
        Some("bundled") => Ok(Build(None)),
        _ => Ok(Build(Some(word.into()))),
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.trim_end_matches('s').parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a positive number of seconds")
}

fn memory_size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    bytes.filter(|bytes| *bytes >= 1 << 20).ok_or("expected a size of 1MiB or more with its unit, such as 8GiB")
}

impl Settings {
    /// As if these flags had been typed, and no others.
    pub fn of_flags(flags: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(flags)?)
    }

    pub fn threads(&self) -> u16 {
        self.threads.unwrap_or(DEFAULT_THREADS)
    }

    /// Takes one thread if no count was given and the threads of one of `devices` spin. Returns whether it did.
    pub(super) fn adapt_threads<'a>(&mut self, mut devices: impl Iterator<Item = &'a Device>) -> bool {
        let adapts = self.threads.is_none() && devices.any(spins);
        self.threads = self.threads.or(adapts.then_some(1));
        adapts
    }

    pub fn max_memory(&self) -> usize {
        self.max_memory.unwrap_or_else(|| platform::memory() / 2)
    }

    pub fn build(&self) -> Option<&std::path::Path> {
        self.ggml.first()?.0.as_deref()
    }

    /// These settings, with the build, the device and the variant of one arm of a comparison.
    pub fn of_arm(&self, setup: &Setup, other_arms: usize) -> Self {
        Self {
            ggml: vec![Build(setup.build.clone())],
            devices: Vec::from_iter(setup.device.clone()),
            variants: vec![setup.variant.clone().unwrap_or_else(|| "default".to_owned())],
            // Arms must not each choose their own.
            threads: Some(self.threads()),
            setup: setup.clone(),
            other_arms,
            ..self.clone()
        }
    }

    pub fn jobs(&self) -> usize {
        self.jobs_beside(0)
    }

    /// Where `waiting` cases at a time need no core.
    pub(super) fn jobs_beside(&self, waiting: usize) -> usize {
        self.jobs.map_or(platform::cores() + waiting, NonZeroUsize::get).min(platform::memory() / JOB_BYTES).max(1)
    }

    /// The command that runs one case again as it ran here.
    pub fn command(&self, device: &str, case: &str, variants: &str) -> String {
        let path = |path: &std::path::Path| path.display().to_string();
        let flags = [
            ("--ggml", self.build().map(path)),
            ("-b", Some(device.to_owned())),
            ("--cases", self.capture.as_deref().map(path)),
            ("-o", Some(case.to_owned())),
            ("--variant", Some(variants.to_owned())),
            ("--model", self.model.as_deref().map(path)),
            ("--variant-file", self.variant_file.as_deref().map(path)),
            ("--plant", self.plant.clone()),
            ("--profile", self.profile.as_deref().map(path)),
            ("--seed", (self.seed != 0).then(|| self.seed.to_string())),
            ("--threads", self.threads.map(|threads| threads.to_string())),
            ("--sanitizer", self.sanitizer.map(|tool| tool.name().to_owned())),
        ];
        let words = flags.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(&value?))));
        let switches = [(self.remote, " --remote"), (self.strict, " --strict")];
        let switches: String = switches.iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| *flag).collect();
        format!("ggml-conform{}{switches}", words.collect::<String>())
    }
}
