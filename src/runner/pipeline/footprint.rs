//! An upper estimate of the bytes that a case takes here and in its workers.

use crate::graph::Graph;

pub fn of(graph: &Graph, arms: usize) -> usize {
    let layouts = || graph.inputs().map(|(node, _)| graph.layout(node));
    let inputs: usize = layouts().map(|layout| layout.end()).sum();
    // The reference may decode a whole input, but takes the quantised weights of a product a few rows at a time.
    let is_product = graph.ops().all(|(_, op, _)| ["MUL_MAT", "MUL_MAT_ID"].contains(&op.name()));
    let decoded: usize = layouts().filter(|it| !is_product || it.ty.block_len() == 1).map(|it| it.end()).sum();
    let results: usize = graph.ops().map(|(node, ..)| graph.layout(node).elements()).sum();
    let per_arm = inputs.saturating_mul(3).saturating_add(results.saturating_mul(48));
    per_arm
        .saturating_mul(arms)
        .saturating_add(inputs.saturating_add(decoded).saturating_mul(2))
        .saturating_add(results.saturating_mul(80))
}

#[cfg(test)]
mod tests {
    use crate::cases::{Extent, Selection, Suite};

    /// `docs/nightly.md` gives this size.
    #[test]
    fn no_plain_case_of_nightly_reserves_more_than_11_gib_on_one_arm() {
        let mut cases = Selection { suite: Some(Suite::Nightly), ..Selection::default() }.cases().unwrap();
        cases.retain(|case| matches!(case.extent(), Extent::Plain) && super::of(&case.graph(), 1) > 11 << 30);
        assert_eq!(Vec::from_iter(cases.iter().map(|case| case.id())), [""; 0]);
    }
}
