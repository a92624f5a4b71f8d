//! Comparing arms: how they are set up, the overall verdict, and which of their differences explains a result.

pub mod attribution;
mod change;
mod command;
mod comparison;
mod cross;
mod dependencies;
mod digest;
mod export;
mod plan;
mod recording;
mod shared;
mod show;
mod source;
mod tensors;
pub mod timing;
mod warnings;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use change::check_margin;
pub use command::{Options, run};
pub use comparison::Comparison;
pub use dependencies::{differing_libraries, expose_dependencies};
pub use plan::PlanFile;
pub use show::DisplayOptions;
pub use source::ArmSource;
pub use warnings::warnings;

/// What a comparison comes to, in rising order of concern. That of several candidates is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Overall {
    #[serde(rename = "identical")]
    Identical,
    #[serde(rename = "different, no worse")]
    NoWorse,
    #[serde(rename = "worse")]
    Worse,
    /// The control did not repeat itself, or no case ran on both arms.
    #[serde(rename = "inconclusive")]
    Inconclusive,
}

/// What a candidate must be for the command to exit 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Require {
    /// Bit for bit the same
    Identical,
    /// Identical, or different and no worse
    #[default]
    NoWorse,
}

impl Overall {
    pub fn name(self) -> &'static str {
        match self {
            Self::Identical => "identical",
            Self::NoWorse => "different, no worse",
            Self::Worse => "worse",
            Self::Inconclusive => "inconclusive",
        }
    }

    pub fn meets(self, requirement: Require) -> bool {
        self == Self::Identical || (self == Self::NoWorse && requirement == Require::NoWorse)
    }
}

impl fmt::Display for Overall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
