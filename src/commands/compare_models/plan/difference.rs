//! The things in which two arms differ, each of which can be crossed alone.

use std::collections::BTreeSet;
use std::fmt;

use super::ServerArm;
use crate::cases::Factor;

#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    Setup(Factor),
    Model,
    Flag(String),
    Option(String),
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Setup(factor) => factor.fmt(f),
            Self::Model => f.write_str("the model"),
            Self::Flag(name) | Self::Option(name) => f.write_str(name),
        }
    }
}

pub(super) fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.parse::<f64>().is_err()
}

/// The `--flag` of `--flag=value`. A difference is shown by this name, and the value may be a secret.
fn flag_name(group: &[String]) -> &str {
    group[0].split('=').next().unwrap_or_default()
}

impl ServerArm {
    /// Each flag with its values.
    fn flag_groups(&self) -> impl Iterator<Item = &[String]> {
        self.args.chunk_by(|_, next| !is_flag(next))
    }

    fn words_of(&self, flag: &str) -> Vec<String> {
        self.flag_groups().filter(|group| flag_name(group) == flag).flatten().cloned().collect()
    }

    pub fn drop_flags(&mut self, flags: &[&str]) {
        self.args = self.flag_groups().filter(|group| !flags.contains(&flag_name(group))).flatten().cloned().collect();
    }

    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let flags: BTreeSet<_> =
            self.flag_groups().chain(other.flag_groups()).map(|group| flag_name(group).to_owned()).collect();
        let options: BTreeSet<_> = self.options.keys().chain(other.options.keys()).cloned().collect();
        let flags = flags.into_iter().filter(|flag| self.words_of(flag) != other.words_of(flag));
        let options = options.into_iter().filter(|name| self.options.get(name) != other.options.get(name));
        (self.setup.factors(&other.setup).into_iter().map(Difference::Setup))
            .chain((self.model != other.model).then_some(Difference::Model))
            .chain(flags.map(Difference::Flag))
            .chain(options.map(Difference::Option))
            .collect()
    }

    /// This arm, but like `other` in `differences`.
    pub fn crossed<'a>(&self, other: &Self, differences: impl IntoIterator<Item = &'a Difference>) -> Self {
        let mut arm = self.clone();
        arm.setup = self.setup.crossed(&other.setup, []);
        for difference in differences {
            match difference {
                // `Setup::crossed` would copy a value from our own environment, which servers may not inherit.
                Difference::Setup(Factor::Variable(name)) => {
                    arm.setup.env.remove(name);
                    arm.setup.env.extend(other.setup.env.get(name).map(|value| (name.clone(), value.clone())));
                    arm.setup.unset.retain(|unset| unset != name);
                    arm.setup.unset.extend(other.setup.unset.iter().find(|unset| *unset == name).cloned());
                }
                Difference::Setup(factor) => {
                    arm.setup = arm.setup.crossed(&other.setup, [factor]);
                    continue;
                }
                Difference::Model => arm.model.clone_from(&other.model),
                Difference::Flag(flag) => {
                    arm.drop_flags(&[flag]);
                    arm.args.extend(other.words_of(flag));
                }
                Difference::Option(name) => {
                    arm.options.remove(name);
                    arm.options.extend(other.options.get(name).map(|value| (name.clone(), value.clone())));
                }
            }
            arm.setup.name += &format!(" + {difference}");
        }
        arm
    }
}
