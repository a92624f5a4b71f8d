//! An estimate of the time that a case takes, from shapes alone, so that all machines agree.

use super::{Case, Extent};
use crate::graph::Graph;

/// Costs are in tensor elements, each of which is made, moved and judged. This is what any case costs.
const OVERHEAD: u64 = 20_000;
/// So many floating-point operations of a product take about as long as one element.
const FLOPS_PER_ELEMENT: u64 = 64;
/// The budget and the judgement of a result's element take about so many elements more, mostly on one core.
const RESULT_WEIGHT: u64 = 16;

/// The part of a cost that grows with the graph.
pub fn work(graph: &Graph) -> u64 {
    let elements = graph.owners().map(|(_, node)| node.layout.elements() as u64);
    elements.chain([graph.flops() as u64 / FLOPS_PER_ELEMENT]).fold(0, u64::saturating_add)
}

impl Case {
    pub(super) fn work(&self) -> u64 {
        match self.extent() {
            Extent::Stepped(series) => work(&series.step).saturating_mul(series.steps as u64),
            _ => work(&self.graph()),
        }
    }

    pub fn cost(&self) -> u64 {
        self.work().saturating_add(OVERHEAD)
    }

    /// A closer estimate, for the order of a run. [`Self::cost`] decides which cases a suite and a shard hold.
    pub fn duration(&self) -> u64 {
        let Extent::Plain = self.extent() else { return self.cost() };
        let graph = self.graph();
        let results = graph.ops().map(|(node, ..)| RESULT_WEIGHT.saturating_mul(graph.layout(node).elements() as u64));
        results.chain([work(&graph), OVERHEAD]).fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_costs_more_than_its_tensors() {
        let of = |id| Case::parse(id).unwrap().cost();
        assert_eq!(
            of("MUL_MAT(m=512,n=512,k=512)"),
            OVERHEAD + 3 * 512 * 512 + 2 * 512 * 512 * 512 / FLOPS_PER_ELEMENT
        );
        assert_eq!(of("ADD(ne=[512,512,1,1])"), OVERHEAD + 3 * 512 * 512);
    }

    #[test]
    fn a_large_result_lasts_longer_than_larger_inputs() {
        let [wide, deep] =
            ["MUL_MAT(m=1024,n=1024,k=32)", "MUL_MAT(m=1024,n=1,k=4096)"].map(|id| Case::parse(id).unwrap());
        assert!(wide.cost() < deep.cost() && wide.duration() > deep.duration());
    }
}
