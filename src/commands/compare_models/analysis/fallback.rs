//! Arms that ran on the CPU, although a GPU was meant. Two of them may well agree, and prove nothing by it.

use crate::commands::compare_models::plan::ServerArm;
use crate::commands::compare_models::record::Record;
use crate::commands::compare_models::server::Placement;

/// A sentence that says so, with the sign that a GPU was meant.
pub fn of(record: &Record, arm: &ServerArm) -> Option<String> {
    let (plan, loaded) = (record.plan(), record.run(arm).loaded.as_ref()?);
    if loaded.placement != Placement::Cpu || arm.wants_cpu() || record.inputs.dry_run {
        return None;
    }
    let had_gpu = |other: &&ServerArm| {
        let placement = record.run(other).loaded.as_ref().map(|loaded| loaded.placement);
        matches!(placement, Some(Placement::Gpu | Placement::Split))
    };
    let other = plan.arms.iter().chain(&plan.reference_arm).find(had_gpu);
    let sign = loaded.gpu_hint.clone().or(other.map(|other| format!("{} ran on a GPU", other.name())))?;
    Some(format!("{} fell back to the CPU, although {sign}", arm.name()))
}
