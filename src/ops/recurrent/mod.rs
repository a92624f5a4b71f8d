//! Recurrences over tokens, and the ops of single model families.

mod delta_net;
mod hyper_connections;
mod lightning_indexer;
mod linear_attention;
mod narrowing;
mod recurrence;
mod sinkhorn;
mod ssm_conv;
mod ssm_scan;

pub mod write_back;

pub const FAMILY: super::Family = &[
    delta_net::CASES,
    hyper_connections::CASES,
    lightning_indexer::CASES,
    linear_attention::CASES,
    sinkhorn::CASES,
    ssm_conv::CASES,
    ssm_scan::CASES,
];
