//! The judge, the budgets and the built-in profiles against simulated kernels: correct ones must pass,
//! and faulty ones must fail. `JUDGE_TEST_SEEDS=200 cargo test --lib judging` tries more seeds.

mod attention_kernels;
mod dot_kernels;
mod false_alarms;
mod planted_faults;
mod range;
mod structured_attention;
mod structured_products;

use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::cases::Case;
use crate::ggml::Device;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};
use crate::numerics::budget::Budget;
use crate::numerics::judge::{Expectation, Judgement, Verdict};
use crate::numerics::precision::{Arithmetic, Environment, Profile};
use crate::numerics::random::generator;
use crate::tensor::Operand;

/// The last has no profile of its own, so it gets the generic one.
const BACKENDS: [&str; 3] = ["CPU", "CUDA", "Metal"];

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("JUDGE_TEST_SEEDS").map_or(2, |count| count.parse().expect("JUDGE_TEST_SEEDS is a count"))
}

/// A backend's built-in profile on a recent device, under the default variant.
fn arithmetic(backend: &str) -> Arithmetic {
    arithmetic_of(&Device::imagined(backend), &Environment::new())
}

fn arithmetic_of(device: &Device, environment: &Environment) -> Arithmetic {
    Profile::for_backend(&device.backend).unwrap().resolve(device, environment)
}

/// One case with one seed.
struct Trial<'a> {
    case: &'a Case,
    seed: u64,
    graph: &'a Graph,
    inputs: &'a Inputs,
    oracle: Oracle<'a>,
}

impl Trial<'_> {
    fn with<T>(id: &str, seed: u64, run: impl FnOnce(&Trial) -> T) -> T {
        let case = Case::parse(id).unwrap();
        let graph = case.graph();
        let inputs = Inputs::generate(&graph, case.id(), seed);
        run(&Trial { case: &case, seed, graph: &graph, inputs: &inputs, oracle: Oracle::evaluate(&graph, &inputs) })
    }

    /// The same case, with `values` for its first sources, which must have no gaps.
    fn with_values<T>(&self, values: &[Vec<f64>], run: impl FnOnce(&Trial) -> T) -> T {
        let (mut inputs, (_, _, sources)) = (Inputs(self.inputs.0.clone()), self.graph.ops().next().unwrap());
        for (&source, values) in sources.iter().zip(values) {
            let node = &self.graph.nodes[source];
            node.layout.ty.encode(values, &mut inputs.0[node.storage]);
        }
        run(&Trial { inputs: &inputs, oracle: Oracle::evaluate(self.graph, &inputs), ..*self })
    }

    /// The sources of a case that is a single op.
    fn operands(&self) -> Vec<Operand<'_>> {
        let (_, _, sources) = self.graph.ops().next().unwrap();
        let nodes = sources.iter().map(|&source| &self.graph.nodes[source]);
        nodes.map(|node| Operand::stored(&node.layout, self.inputs.bytes(node.storage))).collect()
    }

    fn judge_within(&self, budget: &Budget, got: &[f64]) -> Judgement {
        let layout = self.graph.result().layout;
        Expectation { shape: layout.ne, format: layout.ty.float(), values: self.oracle.values(), budget }.judge(got)
    }

    fn judge(&self, arithmetic: &Arithmetic, got: &[f64]) -> Judgement {
        self.judge_within(&self.oracle.budget(arithmetic), got)
    }

    /// A line for the report, unless the verdict is one of `wanted`.
    fn complaint(&self, what: &str, judgement: &Judgement, wanted: &[Verdict]) -> Option<String> {
        let Judgement { verdict, metrics, reason, .. } = judgement;
        let (id, seed, used) = (self.case.id(), self.seed, metrics.budget_used);
        (!wanted.contains(verdict))
            .then(|| format!("{what}: {id}, seed {seed}: {}, {used:.2} of the budget. {reason}", verdict.name()))
    }
}

/// Runs `check` on every case with every seed, and fails with all of its complaints.
fn check_all(ids: &[String], check: impl Fn(&Trial) -> Vec<String> + Sync) {
    assert!(!ids.is_empty());
    let trials: Vec<_> = ids.iter().flat_map(|id| seeds().map(move |seed| (id, seed))).collect();
    let complaints: Vec<String> = trials.par_iter().flat_map(|(id, seed)| Trial::with(id, *seed, &check)).collect();
    assert!(complaints.is_empty(), "{} wrong verdicts:\n{}", complaints.len(), complaints.join("\n"));
}

/// The same on the values that `draw` gives for the first sources.
fn check_all_on(
    ids: &[String],
    draw: impl Fn(&mut ChaCha8Rng, &Trial) -> Vec<Vec<f64>> + Sync,
    check: impl Fn(&Trial) -> Vec<String> + Sync,
) {
    check_all(ids, |trial| trial.with_values(&draw(&mut generator(trial.seed), trial), &check));
}

/// The ids of `op` with one choice from each of `axes`.
fn cross(op: &str, axes: &[&[&str]]) -> Vec<String> {
    let extend = |starts: Vec<String>, axis: &&[&str]| {
        starts.iter().flat_map(|start| axis.iter().map(move |choice| format!("{start}{choice},"))).collect()
    };
    axes.iter().fold(vec![String::new()], extend).iter().map(|params| format!("{op}({params})")).collect()
}
