use super::Change::*;
use super::*;
use crate::results::Saved;
use crate::results::regression::DEFAULT_MARGIN;

const RULE: Rule = Rule { margin: DEFAULT_MARGIN, strict: false, same_inputs: true, elements: 1024, may_vary: false };

/// From `verdict,known,output_hash,nmse,nan_mismatch,error_message`, of which the last may be left out.
fn row(cells: &str) -> Row {
    let file = tempfile::NamedTempFile::new().unwrap();
    let header = "backend_name,op_name,op_params,verdict,known,output_hash,nmse,nan_mismatch,error_message";
    let cells = cells.replace('#', "xxh3:000000000000000") + &",".repeat(5 - cells.matches(',').count());
    std::fs::write(&file, format!("{header}\nCPU,ADD,type=f32,{cells}\n")).unwrap();
    Saved::read_all(&[file.path().to_owned()]).unwrap().rows.remove(0)
}

#[track_caller]
fn expect(rule: Rule, changes: &[(&str, &str, Change)]) {
    for (before, after, change) in changes {
        assert_eq!(Change::between(Some(&row(before)), Some(&row(after)), rule), *change, "from {before} to {after}");
    }
}

#[test]
fn a_verdict_counts_before_the_bits() {
    let changes = [
        ("pass,,#1,1e-8", "pass,,#1,1e-8", Identical),
        ("pass,,#1,1e-8", "fail,,#1,1e-8,0,it wrote out of bounds", Regressed),
        ("pass,,#1,1e-8", "range,,#2,1e-8", Regressed),
        ("pass,,#1,1e-8", "fail,old,#2,1e-8", Regressed),
        ("fail,old,#1,1e-3,0,wrong", "fail,,#1,1e-3,0,wrong", Identical),
        ("fail,old,#1,1e-3", "fail,,#2,1e-3", Regressed),
        ("fail,,#1,1e-3", "pass,,#2,1e-8", Improved),
        ("fail,,#1,1e-3", "crash,old", Regressed),
        ("crash,old", "fail,,#1,1e-3", Regressed),
        ("crash", "crash", SameFailure),
        ("inconclusive", "pass,,#1,0", NotCompared),
    ];
    expect(RULE, &changes);
}

#[test]
fn support_is_gained_only_by_a_result_that_stands() {
    let changes = [
        ("unsupported", "unsupported", Unsupported),
        ("unsupported", "pass,,#1,0", SupportGained),
        ("unsupported", "range,,#1,1", SupportGained),
        ("unsupported", "fail,old,#1,1", Regressed),
        ("unsupported", "crash,old", Regressed),
        ("timeout", "unsupported", Improved),
        ("unsupported", "crash", Regressed),
        ("fail,old,#1,1e-3", "unsupported", SupportLost),
        ("crash", "unsupported", Improved),
    ];
    expect(RULE, &changes);
    expect(Rule { strict: true, ..RULE }, &[("unsupported", "range,,#1,1", Regressed)]);
}

#[test]
fn an_error_must_grow_beyond_the_margin_rounding_and_chance() {
    let changes = [
        ("pass,,#1,1e-8", "pass,,#2,3.9e-8", Different),
        ("pass,,#1,1e-8", "pass,,#2,4.1e-8", ErrorGrew),
        ("pass,,#1,0", "pass,,#2,5e-13", Different),
        ("pass,,#1,0", "pass,,#2,1e-12", ErrorGrew),
        ("range,,#1,1e-8,10", "range,,#2,1e-8,21", ErrorGrew),
        ("range,,#1,1e-8,10", "range,,#2,1e-3,2", Different),
    ];
    expect(RULE, &changes);
    expect(Rule { margin: 10.0, ..RULE }, &[("pass,,#1,1e-8", "pass,,#2,9e-7", Different)]);
    let few = [("pass,,#1,1e-8", "pass,,#2,1e-6", Different), ("pass,,#1,1e-8", "pass,,#2,1e-5", ErrorGrew)];
    expect(Rule { elements: 4, ..RULE }, &few);
}

#[test]
fn bits_that_may_vary_hide_no_regression() {
    let changes = [
        ("pass,,#1,1e-8", "pass,,#2,1e-8", Unrepeatable),
        ("fail,old,#1,1e-3", "fail,old,#2,1", Unrepeatable),
        ("pass,,#1,1e-8", "pass,,#2,1e-6", ErrorGrew),
        ("pass,,#1,1e-8", "fail,,#2,1e-8", Regressed),
    ];
    expect(Rule { may_vary: true, ..RULE }, &changes);
}
