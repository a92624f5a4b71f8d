//! Comparing servers on a real model, by a rule that is fixed before the run.
//!
//! A run only fills the record. Everything that is reported is worked out from the record alone.

mod ablation;
mod analysis;
mod answer;
mod checks;
mod command;
mod measure;
mod op_arms;
mod op_search;
mod plan;
mod record;
mod scoring;
mod server;
mod session;
mod show;

pub use command::{Options, report_files, run};
pub use server::serve_if_helper;
