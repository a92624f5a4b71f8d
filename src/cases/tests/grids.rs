//! Grids, and the flags that select from them.

use anyhow::Result;

use super::{assert_refused, case, toml_file};
use crate::cases::{Case, Selection, Suite};

fn select(text: &str, selection: Selection) -> Result<Vec<String>> {
    let file = toml_file(text);
    let cases = Selection { cases: Some(file.path().into()), ..selection }.cases()?;
    Ok(cases.into_iter().map(|case| case.id).collect())
}

pub fn expand(text: &str) -> Result<Vec<String>> {
    select(text, Selection::default())
}

#[track_caller]
pub fn assert_cases(ids: Result<Vec<String>>, expected: &[&str]) {
    let (mut ids, mut expected) = (ids.unwrap(), expected.iter().map(|id| case(id).id).collect::<Vec<_>>());
    ids.sort();
    expected.sort();
    assert_eq!(ids, expected);
}

#[test]
fn axes_are_crossed_and_tables_go_together() {
    let grid = "[[grid]]\nops = ['MUL_MAT']\nk = [32, 64]\nshape = [{ m = 1, n = 2 }, { m = 3 }]";
    assert_cases(
        expand(grid),
        &["MUL_MAT(k=32,m=1,n=2)", "MUL_MAT(k=64,m=1,n=2)", "MUL_MAT(k=32,m=3)", "MUL_MAT(k=64,m=3)"],
    );
}

#[test]
fn an_array_of_integers_is_one_value_where_the_parameter_is_a_list() {
    let grid = "[[grid]]\nops = ['MUL_MAT']\nbs = [2, 3]\nnr = [[1, 2], [2, 1]]";
    assert_cases(expand(grid), &["MUL_MAT(bs=[2,3],nr=[1,2])", "MUL_MAT(bs=[2,3],nr=[2,1])"]);
}

#[test]
fn lists_splice_and_duplicates_run_once() {
    let grid = "[lists]\nmine = ['@floats', 'f32']\n[[grid]]\nops = ['SCALE']\ntype = '@mine'";
    assert_cases(expand(grid), &["SCALE(type=f32)", "SCALE(type=f16)", "SCALE(type=bf16)"]);
    let own_floats = "[lists]\nfloats = ['f16']\n[[grid]]\nops = ['SCALE']\ntype = '@floats'";
    assert_cases(expand(own_floats), &["SCALE(type=f16)"]);
}

const SUITES: &str = "
    [[grid]]
    ops = ['ADD', 'MUL']
    [[grid]]
    ops = ['ADD']
    suite = 'full'
    nf = 2
    [[case]]
    id = 'ADD(nf=3)'
    suite = 'nightly'
";

#[test]
fn each_suite_holds_the_ones_before_it() {
    let all = ["ADD()", "MUL()", "ADD(nf=2)", "ADD(nf=3)"];
    for (suite, count) in [(Some(Suite::Quick), 2), (Some(Suite::Full), 3), (Some(Suite::Nightly), 4), (None, 4)] {
        assert_cases(select(SUITES, Selection { suite, ..Selection::default() }), &all[..count]);
    }
}

#[test]
fn ops_ids_and_patterns_select() {
    let narrowed = |ops: &str, params: Option<&str>| {
        select(SUITES, Selection { ops: vec![ops.into()], params: params.map(Into::into), ..Selection::default() })
    };
    assert_cases(narrowed("mul,ADD(ne=[7,1,1,1],nf=9)", None), &["MUL()", "ADD(ne=[7,1,1,1],nf=9)"]);
    assert_cases(narrowed("ADD", Some("nf=[23]")), &["ADD(nf=2)", "ADD(nf=3)"]);
    assert_refused(narrowed("ADD", Some("nf=4")), "none of the 3 cases matches");
    assert_refused(narrowed("ADD", Some("nf=[")), "not a valid regular expression");
    assert_refused(narrowed("SCALE", None), "no case is selected");
    assert_refused(narrowed(",", None), "names no op");
}

#[test]
fn naming_an_op_selects_from_the_full_suite() {
    let ids = |suite| -> Vec<String> {
        let selection = Selection { ops: vec!["MUL_MAT_ID".into()], suite, ..Selection::default() };
        selection.cases().unwrap().iter().map(Case::id).map(Into::into).collect()
    };
    assert_eq!(ids(None), ids(Some(Suite::Full)));
    assert!(ids(None).len() > ids(Some(Suite::Quick)).len());
}

#[test]
fn bad_grids_are_refused_with_the_reason() {
    for (axes, reason) in [
        ("m = []", "`m` has no values"),
        ("mm = 1", "unknown MUL_MAT parameter `mm`"),
        ("m = [1, 0]", "m=0"),
        ("m = 1\nshape = { m = 2 }", "given twice"),
        ("m = 1979-05-27", "not a whole number"),
        ("type_a = '@flaots'", "did you mean `floats`"),
        ("m = '@a'\n[lists]\na = ['@b']\nb = ['@a']", "refer to themselves"),
        ("suite = 'weekly'", "weekly"),
        ("[[grids]]", "line 3: unknown key `grids` (did you mean `grid`?)"),
        ("suit = 'full'", "line 1: unknown key `suit` (did you mean `suite`?)"),
        ("[[sweep]]\nexcpet = ['ADD']", "line 3: unknown key `excpet` (did you mean `except`?)"),
        ("[[grid]]\nop = 'ADD'", "line 4: unknown key `op` (did you mean `ops`?)"),
        ("[[case]]\nid = 'ADD(nf=1,5)'", "line 4: bad case id `ADD(nf=1,5)`: `5` has no name; write a decimal point"),
    ] {
        assert_refused(expand(&format!("[[grid]]\nops = ['MUL_MAT']\n{axes}")), reason);
    }
    assert_refused(expand("[[grid]]\nops = ['MULMAT']"), "unknown op");
}

#[test]
fn a_huge_file_of_grids_is_refused_before_a_case_is_made() {
    // No case of these could be made, so any other error would show that one was tried.
    let sizes = |count: i32| format!("{:?}", (-count..0).collect::<Vec<_>>());
    let grid = |count| format!("[[grid]]\nops = ['MUL_MAT']\nm = {0}\nn = {0}\nk = {0}\n", sizes(count));
    let fan = |list: char, item: &str| format!("{list} = {:?}\n", [item; 100]);
    let lists = [fan('a', "@b"), fan('b', "@c"), fan('c', "@d"), fan('d', "@e"), fan('e', "@f")].concat();
    let nested = |last: &str| format!("[lists]\n{lists}f = {last}\n[[grid]]\nops = ['MUL_MAT']\nm = '@a'");
    let sweep = format!("[[sweep]]\namax = {}", sizes(20_000));
    for file in [grid(2000), grid(80).repeat(2), nested("[-1]"), sweep] {
        assert_refused(expand(&file), "more than 1000000 cases");
    }
    assert_refused(expand(&nested("[]")), "`m` has no values");
}

#[test]
fn a_stored_file_keeps_its_cases_in_any_letter_case() {
    let file = include_str!("../../../tests/fixtures/grids-1.toml");
    let ids =
        ["MUL_MAT(type_a=f16,n=1,bs=[3,2],amax=1e5)", "MUL_MAT(type_a=f16,n=9,bs=[3,2],amax=1e5)", "RMS_NORM(eps=0.5)"];
    assert_cases(expand(file), &ids);
    assert_cases(expand(&file.to_uppercase()), &ids);
    assert_refused(expand(&file.replace("version = 1", "version = 2")), "needs a newer ggml-conform");
}
