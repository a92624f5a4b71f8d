//! What shows only across the variants of one device: whether a switch did anything, and whether bits agree.

use super::arm::Arm;
use super::crew::Output;
use super::follow_up::Trial;
use super::routine::NOT_REPACKED;
use super::stop::Outcome;
use crate::cases::Variant;
use crate::results::Effect;

/// The arms, each with what it made of one case.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub arms: &'a [Arm],
    pub outcomes: &'a [Outcome<Output>],
}

impl<'a> Field<'a> {
    /// The output of another variant on the device of `arm`.
    fn sibling(self, arm: &Arm, is_wanted: impl Fn(&Variant) -> bool) -> Option<&'a Output> {
        let mut pairs = self.arms.iter().zip(self.outcomes);
        let found =
            pairs.find(|(other, _)| other.crew.device.name == arm.crew.device.name && is_wanted(&other.crew.variant));
        found?.1.as_ref().ok()
    }

    /// What `arm` made of the case, or its stand-in did.
    pub fn outcome(self, arm: &Arm, own: &'a Outcome<Output>) -> &'a Outcome<Output> {
        let stands_in = |(other, _): &(&Arm, _)| {
            other.crew.device.name == arm.crew.device.name && arm.stand_in.as_ref() == Some(&other.crew.variant.name)
        };
        let is_left = own.as_ref().is_err_and(|stop| stop.reason == NOT_REPACKED);
        self.arms.iter().zip(self.outcomes).filter(|_| is_left).find(stands_in).map_or(own, |(_, outcome)| outcome)
    }

    pub fn effect(self, arm: &Arm, output: Option<&Output>) -> Effect {
        let variant = &arm.crew.variant;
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
            _ if variant.plugin.is_some() && arm.crew.device.backend == "CPU" => Effect::Verified,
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
    pub fn disagreement(self, arm: &'a Arm, trial: Trial, output: &Output) -> Option<(String, Option<&'a str>)> {
        let mut ops = trial.graph.ops().map(|(_, op, _)| op.name()).chain([trial.case.op()]);
        if ops.any(|op| arm.profile.unrepeatable.contains_key(op)) {
            return None;
        }
        if let Some(variation) = &output.observed.variation {
            return Some((variation.clone(), None));
        }
        let partner = arm.crew.variant.same_bits_as.as_deref()?;
        let other = self.sibling(arm, |other| other.name.eq_ignore_ascii_case(partner))?;
        (other.bytes != output.bytes).then(|| (format!("its bits differ from those under {partner}"), Some(partner)))
    }
}
