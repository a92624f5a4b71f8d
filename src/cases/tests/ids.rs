//! A case has one id, whichever way it is typed.

use std::panic::catch_unwind;

use proptest::prelude::*;
use proptest::sample::select;
use rayon::prelude::*;

use super::edges::{edge_id, one_edge_ids};
use super::{assert_refused, case};
use crate::cases::Case;
use crate::ops;

const MUL_MAT: &str =
    "MUL_MAT(type_a=q4_K,type_b=f32,m=16,n=32,k=256,bs=[1,1],nr=[2,1],per=[0,1,2,3],k_v=0,o=1,src_overlap=0";

#[test]
fn any_spelling_gives_the_canonical_id() {
    for typed in [
        "MUL_MAT(type_a=q4_K,m=16,nr=[2,1])",
        " mul_mat ( nr = [ 2, 1 ], m=+16, type_a=Q4_k, ) ",
        "MUL_MAT(type_a=q4_K,m=016,nr=[2,1],src_overlap=false,amax=1,dist=Uniform,prec_acc=def)",
    ] {
        assert_eq!(case(typed).id(), format!("{MUL_MAT})"));
    }
}

#[test]
fn our_parameters_follow_upstreams_in_a_fixed_order() {
    let case = case("MUL_MAT(prec_src=f32,dist=probe,prec_acc=F32,amax=2,type_a=q4_K,m=16,nr=[2,1])");
    assert_eq!(case.id(), format!("{MUL_MAT},amax=2.000000,dist=probe,prec_acc=f32,prec_src=f32)"));
    assert_eq!(format!("{}({})", case.op(), case.params_text()), case.id());
}

#[test]
fn amplitudes_have_six_decimals_or_an_exponent() {
    for (typed, spelled) in [
        ("1e5", "100000.000000"),
        ("1e-3", "0.001000"),
        ("999999", "999999.000000"),
        ("0.12345678", "0.123457"),
        ("1000000", "1e6"),
        ("999999.9999999", "1e6"),
        ("10000000.000000", "1e7"),
        ("0.00099", "9.9e-4"),
        ("0.00000001", "1e-8"),
        ("1E-08", "1e-8"),
    ] {
        let case = case(&format!("SCALE(amax={typed})"));
        assert!(case.id().ends_with(&format!(",amax={spelled})")), "{typed} gave {}", case.id());
        assert_eq!(case.params.signal().unwrap().amax, spelled.parse::<f64>().unwrap());
    }
    assert_eq!(case("SCALE(amax=1.0000001)").id(), case("SCALE()").id());
}

#[test]
fn other_reals_keep_all_their_digits() {
    assert!(case("RMS_NORM(eps=1e-5)").id().contains("eps=0.000010,"));
    assert!(case("RMS_NORM(eps=1e-12)").id().contains("eps=1e-12,"));
}

#[test]
fn an_id_takes_the_first_form_that_has_its_parameters() {
    assert_eq!(case("SWIGLU(v=1)").id(), "SWIGLU(type=f32,ne_a=[128,2,2,2],v=1,swapped=0)");
    assert_eq!(case("SWIGLU(split)").id(), "SWIGLU(type=f32,ne_a=[128,2,2,2],v=0,split)");
}

#[test]
fn bad_ids_are_refused_with_the_reason() {
    for (id, reason) in [
        ("", "OP(name=value,..)"),
        ("MUL_MAT(m=1", "`)`"),
        ("MULMAT()", "did you mean `MUL_MAT`"),
        ("MUL_MAT(typea=f16)", "did you mean `type_a`"),
        ("MUL_MAT(m=1,m=2)", "`m` is given twice"),
        ("MUL_MAT(m=1.5)", "not a whole number"),
        ("MUL_MAT(m)", "not a whole number"),
        ("MUL_MAT(m=-1)", "cannot be negative"),
        ("MUL_MAT(m=0)", "is empty"),
        ("MUL_MAT(m=9999999999999)", "2^40"),
        ("MUL_MAT(m=1099511627776,k=1099511627776)", "2^40 elements"),
        ("MUL_MAT(bs=[1,2,3])", "must have 2 items"),
        ("MUL_MAT(bs=2)", "not a list"),
        ("MUL_MAT(per=[0,1,1,3])", "not a permutation"),
        ("MUL_MAT(type_a=q9_9)", "unknown type"),
        ("MUL_MAT(type_a=q4_0,k=33)", "multiple of 32"),
        ("MUL_MAT(amax=nan)", "range of f32"),
        ("MUL_MAT(amax=1e39)", "range of f32"),
        ("MUL_MAT(amax=-1)", "cannot be negative"),
        ("MUL_MAT(dist=unifrom)", "did you mean `uniform`"),
        ("MUL_MAT(prec_acc=double)", "the choices are"),
        ("SCALE(inplace=2)", "0 or 1"),
        ("SWIGLU(split,swapped=1)", "do not go together"),
    ] {
        assert_refused(Case::parse(id), reason);
    }
}

/// An id must be refused, or else lead to one that reads back as itself.
fn flaw(id: &str) -> Option<String> {
    let Ok(parsed) = catch_unwind(|| Case::parse(id)) else { return Some(format!("{id} panics")) };
    let canonical = parsed.ok()?.id;
    let again = Case::parse(&canonical).map_or_else(|error| format!("{error:#}"), |case| case.id);
    (again != canonical).then(|| format!("{canonical} reads back as {again}"))
}

#[test]
fn op_names_are_unique_and_their_defaults_are_cases() {
    assert_eq!(ops::all().windows(2).find(|pair| pair[0].name == pair[1].name).map(|pair| pair[0].name), None);
    for op in ops::all() {
        op.signatures().for_each(|signature| assert_eq!(case(&signature).op(), op.name));
        op.signatures().for_each(|typed| assert_eq!(case(&typed.to_uppercase()).id(), case(&typed).id()));
    }
}

#[test]
fn an_edge_value_of_any_parameter_is_refused_or_round_trips() {
    let flaws: Vec<String> = one_edge_ids().par_iter().filter_map(|id| flaw(id)).collect();
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn several_edge_values_are_refused_or_round_trip(id in edge_id()) {
        prop_assert_eq!(flaw(&id), None);
    }

    #[test]
    fn any_text_is_refused_or_round_trips(
        op in select(vec!["MUL_MAT", "swiglu", ""]),
        params in r#"(m|bs|amax|split|f16|[=,()\[\] ."e0-9é-]){0,12}"#,
    ) {
        prop_assert_eq!(flaw(&format!("{op}({params})")), None);
    }

    #[test]
    fn reals_round_trip_by_value(scale in any::<f32>(), digits in 1.0..10.0f64, exponent in -12..12) {
        let first = case(&format!("SCALE(scale={scale},amax={digits}e{exponent})"));
        let second = case(first.id());
        prop_assert_eq!(second.id(), first.id());
        prop_assert_eq!(second.params.real("scale"), scale);
        prop_assert_eq!(second.params.get("amax"), first.params.get("amax"));
    }
}
