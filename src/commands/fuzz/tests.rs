use std::collections::HashSet;

use anyhow::bail;

use super::*;
use crate::cases::Selection;
use crate::graph::Params;

fn corpus(ops: &str, pattern: Option<&str>) -> Corpus {
    let params = pattern.map(str::to_owned);
    Corpus::new(&Selection { ops: vec![ops.to_owned()], params, ..Selection::default() }).unwrap()
}

fn draws(corpus: &Corpus, seed: u64) -> Vec<Case> {
    (0..300).map(|index| corpus.draw(seed, index)).collect()
}

fn ids(cases: &[Case]) -> Vec<&str> {
    cases.iter().map(Case::id).collect()
}

/// Shrinks `id` against a fault that shows wherever `fails` holds.
#[track_caller]
fn assert_shrinks(id: &str, fails: fn(&Params) -> bool, simplest: &str) {
    let shrunk = shrink(Case::parse(id).unwrap(), |case| Ok(fails(case.params()).then_some(()))).unwrap();
    assert_eq!(shrunk.unwrap().0.id(), Case::parse(simplest).unwrap().id());
}

#[test]
fn the_seed_alone_fixes_the_draws() {
    let (first, again) = (draws(&corpus("ADD,ROPE", None), 7), corpus("ROPE,ADD", None));
    assert_eq!(ids(&first), ids(&draws(&again, 7)));
    assert!(first.iter().zip(draws(&again, 8)).filter(|(a, b)| a.id() == b.id()).count() < 3);
}

#[test]
fn draws_are_new_and_varied_and_within_the_contract() {
    let selection = Selection { ops: vec!["MUL_MAT".to_owned()], ..Selection::default() };
    let (suite, cases) = (selection.cases().unwrap(), draws(&Corpus::new(&selection).unwrap(), 0));
    let listed: HashSet<&str> = ids(&suite).into_iter().collect();
    assert!(cases.iter().filter(|case| listed.contains(case.id())).count() < 30);
    assert!(cases.iter().all(|case| case.graph().breach.is_none()));
    for (name, least) in [("type_a", 20), ("m", 20), ("k", 15), ("amax", 40), ("dist", 8), ("view", 5), ("special", 3)]
    {
        let values: HashSet<String> = cases.iter().map(|case| case.params().get(name).unwrap().to_string()).collect();
        assert!(values.len() >= least, "{name}: {values:?}");
    }
}

#[test]
fn a_worker_can_read_every_draw() {
    let corpus = Corpus::new(&Selection::default()).unwrap();
    let flaw = |index| {
        let case = corpus.draw(0, index);
        crate::ops::read_graph(&case.graph().to_raw()).err().map(|error| format!("{}: {error:#}", case.id()))
    };
    let flaws: Vec<String> = (0..2000).filter_map(flaw).collect();
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
}

#[test]
fn draws_keep_to_the_pattern() {
    let cases = draws(&corpus("SCALE(type=f16)", Some("type=f16")), 0);
    assert!(cases.iter().all(|case| case.id().starts_with("SCALE(type=f16")));
    assert!(ids(&cases).into_iter().collect::<HashSet<_>>().len() > 200);
}

#[test]
fn shrinking_finds_a_threshold_and_drops_all_else() {
    assert_shrinks(
        "MUL_MAT(type_a=q4_0,m=1000,n=17,k=512,bs=[3,2],amax=37.5,dist=outliers,view=gaps,operand=b)",
        |params| params.integer("m") >= 333 && params.ty("type_a").name() == "q4_0",
        "MUL_MAT(type_a=q4_0,m=333,n=1,k=32)",
    );
}

#[test]
fn shrinking_keeps_an_amplitude_that_matters_and_rounds_it() {
    assert_shrinks(
        "SCALE(ne=[9,8,7,6],bias=0.37,amax=4.56e6)",
        |params| params.real("amax") > 300.0,
        "SCALE(ne=[1,1,1,1],amax=1000)",
    );
}

#[test]
fn sizes_that_must_agree_shrink_together() {
    assert_shrinks(
        "SSM_CONV(ne_a=[9,77,3,1],ne_b=[4,77,1,1])",
        |params| params.integers("ne_b")[1] >= 5,
        "SSM_CONV(ne_a=[1,5,1,1],ne_b=[1,5,1,1])",
    );
}

#[test]
fn a_failure_that_does_not_repeat_is_not_shrunk_and_an_error_is_passed_on() {
    let case = Case::parse("ADD()").unwrap();
    assert!(shrink(case.clone(), |_| Ok(None::<()>)).unwrap().is_none());
    assert!(shrink::<()>(case, |_| bail!("no worker")).is_err());
}
