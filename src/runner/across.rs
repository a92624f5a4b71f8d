//! What shows only across the variants of one device: whether a switch did anything, and whether bits agree.

use super::arm::Arm;
use super::crew::{Outcome, Output};
use crate::case::{Case, Variant};
use crate::report::Effect;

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
            (Some(_), ..) if observed.can_capture == Some(false) => Effect::None,
            (Some(wanted), Some(trace), _) => {
                let replaying = self.sibling(arm, |other| other.replay == Some(true));
                let capturable =
                    replaying.and_then(|other| other.observed.trace.as_ref()).is_none_or(|trace| trace.replayed);
                proof(capturable && trace.replayed == wanted)
            }
            (None, _, Some(plain)) if plain.bytes != output.bytes => Effect::Verified,
            (None, Some(trace), Some(plain)) => proof(plain.observed.trace.as_ref() != Some(trace)),
            _ => Effect::Unverified,
        }
    }

    /// The variant that `output` must equal bit for bit, if it does not.
    pub fn disagreement(self, arm: &'a Arm, case: &Case, output: &Output) -> Option<&'a str> {
        let partner = arm.crew.variant.same_bits_as.as_deref()?;
        let other = self.sibling(arm, |other| other.name.eq_ignore_ascii_case(partner))?;
        (other.bytes != output.bytes && !arm.profile.unrepeatable.contains_key(case.op())).then_some(partner)
    }
}
