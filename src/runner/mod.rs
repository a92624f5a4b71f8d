//! Runs cases on arms and turns what happens into rows. This process is the supervisor; backends run in workers.
//!
//! | Folder | Job |
//! |---|---|
//! | `devices` | Finds the devices of a build |
//! | `arm` | One device under one variant, with its profile and findings |
//! | `pool` | Starts, watches and replaces an arm's workers |
//! | `protocol` | The messages between the two sides |
//! | `worker` | The worker's side |
//! | `schedule` | The order of cases, and of arms within a case |
//! | `pipeline` | The path from a case to its rows |
//! | `extended` | Huge tensors, series of steps, and gradients |

mod arm;
mod devices;
mod extended;
mod multi_build;
mod pipeline;
mod pool;
mod protocol;
mod schedule;
mod semaphore;
mod settings;
mod spinning;
mod stop;
mod worker;

use anyhow::{Result, ensure};

pub use devices::{FoundDevices, inventory, libraries};
pub use multi_build::MultiBuildRunner;
pub use pipeline::earlier_passes::EarlierPasses;
pub use pipeline::evidence::{Evidence, Observation};
pub use pool::watchdog::{end_workers, interrupt, interrupted};
pub use schedule::{heaviest_first, in_order};
pub use settings::{Build, Settings};
pub use spinning::ThreadSample;
pub use worker::serve_if_worker;

use crate::cases::cover::Arrays;
use crate::cases::{Case, Finding};
use crate::numerics::precision::Arithmetic;
use crate::results::{FindingNote, RunInfo, Subject};
use arm::{Arm, rules};
use semaphore::Semaphore;

/// Cases beyond the cores, since so many wait for a GPU.
const WAITING_FOR_GPU: usize = 16;

pub struct Runner {
    settings: Settings,
    arms: Vec<Arm>,
    /// What was asked for and cannot be tested.
    gaps: Vec<String>,
    memory: Semaphore,
    /// One series at a time runs on a GPU, which would otherwise change context at every step.
    series: Semaphore,
    pub earlier_passes: EarlierPasses,
}

impl Runner {
    pub fn start(settings: &Settings) -> Result<Self> {
        let mut runner = Self::start_backward(settings)?;
        for arm in &mut runner.arms {
            arm.findings.retain(|finding| !finding.is_backward);
        }
        Ok(runner)
    }

    /// A runner for `grad`, which alone knows the faults of the backward pass.
    pub fn start_backward(settings: &Settings) -> Result<Self> {
        let mut settings = settings.clone();
        let (arms, gaps) = Arm::start_all(&mut settings)?;
        let (memory, series) = (Semaphore::new(settings.max_memory()), Semaphore::new(1));
        Ok(Self { arms, gaps, memory, settings, series, earlier_passes: EarlierPasses::default() })
    }

    /// For the commands whose results have no place for a gap.
    pub fn without_gaps(self) -> Result<Self> {
        ensure!(self.gaps.is_empty(), "{}", self.gaps.join("; "));
        Ok(self)
    }

    /// How many cases [`Self::test`] should get at once.
    pub fn jobs(&self) -> usize {
        let is_all_gpu = self.arms.iter().all(|arm| arm.device.is_gpu && !arm.pool.is_sanitized());
        self.settings.jobs_beside(if is_all_gpu { WAITING_FOR_GPU } else { 0 })
    }

    /// Cases for the combinations of `arrays` that a device would miss, since it declines their cases or has a known
    /// fault there.
    pub fn substitutes(&self, arrays: &Arrays) -> Vec<Case> {
        let devices: Vec<&Arm> = self.arms.chunk_by(|a, b| a.device_id == b.device_id).map(|arms| &arms[0]).collect();
        arrays.substitutes(devices.len(), |device, case| {
            let (arm, graph) = (devices[device], case.graph());
            // An error comes again with the first case.
            !interrupted() && !arm.has_hiding_fault(case, &graph) && matches!(arm.supports(&graph), Ok(Ok(())))
        })
    }

    fn reported(&self) -> impl Iterator<Item = &Arm> {
        self.arms.iter().filter(|arm| arm.is_reported)
    }

    /// Arms are numbered as the rows of [`Self::test`] are.
    fn arm(&self, number: usize) -> &Arm {
        self.reported().nth(number).expect("each row has an arm")
    }

    pub fn arithmetic(&self, arm: usize) -> &Arithmetic {
        &self.arm(arm).arithmetic
    }

    pub fn finding(&self, arm: usize, name: &str) -> Option<&Finding> {
        self.arm(arm).findings.iter().find(|finding| finding.name == name).map(AsRef::as_ref)
    }

    /// For the arms of one device.
    fn subject(&self, arms: &[&Arm]) -> Subject {
        let mut subject = Subject::new(&arms[0].device, &arms[0].profile.name);
        subject.command = self.settings.command(&subject.device.name, "CASE", "VARIANT");
        subject.rules_digest = rules::digest(&self.settings, arms);
        subject.inherited = self.settings.setup.inherited_switches();
        for arm in arms {
            subject.variants.push(arm.variant.name.clone());
            for finding in &arm.findings {
                let mut note = FindingNote::from(finding.as_ref());
                note.summary += &finding.origin(&arm.device);
                subject.findings.insert(finding.name.clone(), note);
            }
            subject.provenance.merge(arm.provenance(&self.settings));
        }
        subject.provenance.prepare_summary();
        subject
    }

    pub fn info(&self, cases: usize) -> RunInfo {
        let arms: Vec<&Arm> = self.reported().collect();
        let subjects = arms.chunk_by(|a, b| a.device_id == b.device_id).map(|arms| self.subject(arms)).collect();
        let (seed, threads, strict) = (self.settings.seed, self.settings.threads(), self.settings.strict);
        RunInfo { subjects, cases, seed, threads, strict, gaps: self.gaps.clone(), ..RunInfo::default() }
    }
}
