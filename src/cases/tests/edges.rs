//! Ids of every op at the edges of what can be typed. None may make the reference or the judge panic.

use std::panic::catch_unwind;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rayon::prelude::*;

use crate::cases::Case;
use crate::ggml::Device;
use crate::graph::Oracle;
use crate::graph::inputs::Inputs;
use crate::graph::params::{Param, Params, Value};
use crate::numerics::judge::{Expectation, Verdict};
use crate::numerics::precision::{Arithmetic, Environment, Profile};
use crate::ops;
use crate::ops::Definition;

/// A graph with more elements is only built.
const MAX_ELEMENTS: usize = 1 << 16;
const FEW_ELEMENTS: usize = 1 << 10;

fn forms() -> Vec<(&'static Definition, Params)> {
    ops::all().into_iter().flat_map(|op| op.defaults().map(move |params| (op, params))).collect()
}

/// The id of a form with some parameters changed.
fn id_with((op, params): &(&Definition, Params), changes: &[(usize, Value)]) -> String {
    let mut params = Params(params.0.iter().map(|param| Param { shown: true, ..param.clone() }).collect());
    changes.iter().for_each(|(index, value)| params.0[*index].value = value.clone());
    format!("{}({params})", op.name)
}

/// Values of the same kind as `value`, at the edges of what can be typed.
fn edge_values(value: &Value) -> Vec<Value> {
    const INTEGERS: [i64; 9] = [-(1 << 40), -1, 0, 1, 2, 3, 256, 1 << 31, 1 << 40];
    const WORDS: &str = ",f32,max,bicubic,bilinear|antialias,positive,constant,outliers,burst,offset,probe,dominant,\
                         gaps,reversed,transposed,nan,inf,-inf,zeros,denormals,a";
    match value {
        Value::Integer(_) => INTEGERS.map(Value::Integer).into(),
        Value::Real(_) => [-3e38, -1.0, 0.0, 1e-45, 1e-30, 0.1, 1e30, 3e38].map(Value::Real).into(),
        Value::List(items) => {
            let with = |index: usize, item| Value::List([&items[..index], &[item], &items[index + 1..]].concat());
            let one_changed = (0..items.len()).flat_map(|index| INTEGERS.map(|item| with(index, item)));
            one_changed.chain(INTEGERS.map(|item| Value::List(vec![item; items.len()]))).collect()
        }
        Value::Type(_) => ["f16", "bf16", "i32", "q4_0"].map(|name| Value::Type(name.parse().unwrap())).into(),
        Value::Word(_) => WORDS.split(',').map(|word| Value::Word(word.into())).collect(),
        Value::Marker => vec![Value::Marker],
    }
}

/// The ids that differ from `form` by an edge value of one parameter.
fn neighbours(form: &(&Definition, Params)) -> Vec<String> {
    let of_param = |(index, param): (usize, &Param)| {
        edge_values(&param.value).into_iter().map(move |value| id_with(form, &[(index, value)]))
    };
    form.1.0.iter().enumerate().flat_map(of_param).collect()
}

pub fn one_edge_ids() -> Vec<String> {
    forms().iter().flat_map(neighbours).collect()
}

/// An id of any op, with a few parameters at edge values.
fn edge_id_of(forms: Vec<(&'static Definition, Params)>) -> impl Strategy<Value = String> {
    (0..forms.len(), prop::collection::vec(any::<(Index, Index)>(), 2..5)).prop_map(move |(form, picks)| {
        let params = &forms[form].1.0;
        let change = |(param, value): &(Index, Index)| {
            let index = param.index(params.len());
            (index, value.get(&edge_values(&params[index].value)).clone())
        };
        id_with(&forms[form], &picks.iter().map(change).collect::<Vec<_>>())
    })
}

pub fn edge_id() -> impl Strategy<Value = String> {
    edge_id_of(forms())
}

fn elements(case: &Case) -> usize {
    case.graph().nodes.iter().map(|node| node.layout.elements()).sum()
}

/// Each form, with the change of one size after another that shrinks its graph most, until that is small.
fn small_forms() -> Vec<(&'static Definition, Params)> {
    let shrink = |mut form: (&'static Definition, Params)| {
        let mut case = super::case(&id_with(&form, &[]));
        while elements(&case) > FEW_ELEMENTS {
            let cases = neighbours(&form).into_iter().filter_map(|id| Case::parse(&id).ok());
            let Some(smaller) = cases.min_by_key(elements).filter(|other| elements(other) < elements(&case)) else {
                break;
            };
            form.1 = smaller.params.clone();
            case = smaller;
        }
        assert!(elements(&case) <= MAX_ELEMENTS, "{} is too large to be evaluated", case.id());
        form
    };
    forms().into_par_iter().map(shrink).collect()
}

/// Does with a small case all that a run does, with the reference for a backend. That must not fail.
fn flaw(id: &str) -> Option<String> {
    static ARITHMETICS: LazyLock<[Arithmetic; 2]> = LazyLock::new(|| {
        ["CPU", "CUDA"]
            .map(|name| Profile::for_backend(name).unwrap().resolve(&Device::imagined(name), &Environment::new()))
    });
    let run = || {
        let case = Case::parse(id).ok().filter(|case| elements(case) <= MAX_ELEMENTS)?;
        let graph = case.graph();
        let inputs = Inputs::generate(&graph, case.id(), 0);
        let (oracle, layout) = (Oracle::evaluate(&graph, &inputs), graph.result().layout);
        let (values, format) = (oracle.values(), layout.ty.float());
        assert_eq!(values.len(), layout.elements());
        let stored: Vec<f64> = values.iter().map(|&value| format.map_or(value, |format| format.round(value))).collect();
        ARITHMETICS.iter().find_map(|arithmetic| {
            let budget = &oracle.budget(arithmetic);
            let judgement = Expectation { shape: layout.ne, format, values, budget }.judge(&stored);
            (judgement.verdict == Verdict::Fail).then(|| format!("{id} fails its own reference: {}", judgement.reason))
        })
    };
    catch_unwind(run).unwrap_or_else(|_| Some(format!("{id} panics")))
}

#[test]
fn an_edge_value_of_any_parameter_is_refused_or_judged() {
    let ids: Vec<String> = small_forms().iter().flat_map(neighbours).collect();
    let flaws: Vec<String> = ids.par_iter().filter_map(|id| flaw(id)).collect();
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
}

#[test]
fn small_tensors_that_ask_for_endless_work_are_refused() {
    for id in [
        "POOL_1D(ne_input=[2000000,1,1,1],k0=1000000,s0=1)",
        "POOL_2D_BACK(ne_input=[2000,2000,1,1],k0=1000,k1=1000)",
        "CONV_2D(ne_input=[2000,2000,1,1],ne_kernel=[1000,1000,1,1])",
        "CONV_TRANSPOSE_1D(ne_input=[1,1,1,1],ne_kernel=[1000000,1,1,1])",
        "COL2IM_1D(K=1000000,T_in=1)",
        "SSM_CONV(ne_a=[2000000,1,1,1],ne_b=[1000000,1,1,1])",
        "RWKV_WKV6(head_count=1,head_size=4096,n_seq_tokens=4096)",
        "LIGHTNING_INDEXER(hsk=1,nh=100000,kv=100000,nb=1)",
    ] {
        super::assert_refused(Case::parse(id), "too large");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10_000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn several_edge_values_are_refused_or_judged(id in edge_id_of(small_forms())) {
        prop_assert_eq!(flaw(&id), None);
    }
}
