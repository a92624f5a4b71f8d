//! What shows only across the variants of one device: whether a switch did anything, and whether bits agree.

use super::trial::Trial;
use crate::cases::Variant;
use crate::results::Effect;
use crate::runner::arm::{Arm, Output};
use crate::runner::stop::{Cause, Outcome};

/// The arms, each with its outcome of one case.
#[derive(Clone, Copy, Default)]
pub struct ArmOutcomes<'a> {
    pub arms: &'a [&'a Arm],
    pub outcomes: &'a [Outcome<Output>],
}

impl<'a> ArmOutcomes<'a> {
    fn find(self, is_wanted: impl Fn(&Arm) -> bool) -> Option<&'a Outcome<Output>> {
        self.arms.iter().position(|arm| is_wanted(arm)).map(|index| &self.outcomes[index])
    }

    /// The output of another variant on the device of `arm`.
    fn sibling(self, arm: &Arm, is_wanted: impl Fn(&Variant) -> bool) -> Option<&'a Output> {
        self.find(|other| other.device_id == arm.device_id && is_wanted(&other.variant))?.as_ref().ok()
    }

    /// The `own` outcome of `arm`, or if it had nothing to repack, that of the arm which stands in for it.
    pub fn outcome(self, arm: &Arm, own: &'a Outcome<Output>) -> &'a Outcome<Output> {
        match own {
            Err(stop) if stop.cause == Some(Cause::NotRepacked) => {
                self.find(|other| other.stands_in_for(arm)).unwrap_or(own)
            }
            _ => own,
        }
    }

    pub fn effect(self, arm: &Arm, output: Option<&Output>) -> Effect {
        let variant = &arm.variant;
        let proof = |happened: bool| if happened { Effect::Verified } else { Effect::None };
        let output = match output {
            _ if variant.is_plain() => return Effect::Verified,
            _ if arm.ignores_variant => return Effect::None,
            None => return Effect::Unverified,
            Some(output) => output,
        };
        let (observed, plain) = (&output.observed, self.sibling(arm, Variant::is_plain));
        match (variant.replay, &observed.trace, plain) {
            _ if observed.is_repacked => Effect::Verified,
            _ if variant.repack && variant.threads.is_none() && !variant.has_switches() => Effect::None,
            _ if variant.plugin.is_some() && arm.device.backend == "CPU" => Effect::Verified,
            (Some(_), ..) if observed.can_capture == Some(false) => Effect::None,
            (Some(wanted), Some(trace), _) => {
                let replaying = self.sibling(arm, |other| other.replay == Some(true));
                let capturable =
                    replaying.and_then(|other| other.observed.trace.as_ref()).is_none_or(|trace| trace.replayed);
                proof(capturable && trace.replayed == wanted)
            }
            (None, _, Some(plain)) if plain.bytes != output.bytes => Effect::Verified,
            (None, Some(trace), Some(plain)) if variant.after.is_none() => {
                proof(plain.observed.trace.as_ref() != Some(trace))
            }
            _ => Effect::Unverified,
        }
    }

    /// Why the bits of `output` are not as they must be, with the variant that shows it if that takes two.
    pub fn disagreement(self, arm: &'a Arm, trial: &Trial, output: &Output) -> Option<(String, Option<&'a str>)> {
        let mut ops = trial.graph.ops().map(|(_, op, _)| op.name()).chain([trial.case.op()]);
        if ops.any(|op| arm.profile.unrepeatable.contains_key(op)) {
            return None;
        }
        if let Some(variation) = &output.observed.variation {
            return Some((variation.clone(), None));
        }
        let partner = arm.variant.same_bits_as.as_deref()?;
        let other = self.sibling(arm, |other| other.name.eq_ignore_ascii_case(partner))?;
        (other.bytes != output.bytes).then(|| (format!("its bits differ from those under {partner}"), Some(partner)))
    }
}
