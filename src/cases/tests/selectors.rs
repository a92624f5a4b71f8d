//! The `cases` of a known finding select what they say, and no more.

use anyhow::Result;

use super::{assert_refused, case};
use crate::cases::Selector;

fn selector(text: &str) -> Result<Selector> {
    Selector::parse(toml::from_str(text)?)
}

#[test]
fn each_kind_of_test_selects_and_rejects() {
    for (tests, selected, rejected) in [
        ("type_a = 'F16'", "type_a=f16", "type_a=bf16"),
        ("type_a = ['f16', 'q8_0']", "type_a=q8_0", "type_a=q4_0"),
        ("type_a = { not = ['f32', 'f16'] }", "type_a=bf16", "type_a=f16"),
        ("n = { min = 2 }", "n=2", "n=1"),
        ("n = { max = 8 }", "n=8", "n=9"),
        ("n = { min = 2, not_multiple_of = 4 }", "n=6", "n=8"),
        ("'bs[1]' = 3", "bs=[1,3]", "bs=[3,1]"),
        ("bs = [[1, 3]]", "bs=[1,3]", "bs=[3,1]"),
        ("amax = 1e5", "amax=100000", "amax=1e4"),
        ("prec_src = 'def'", "", "prec_src=f32"),
        ("m = 1\nn = 2", "m=1,n=2", "m=1,n=3"),
    ] {
        let selector = selector(&format!("ops = ['MUL_MAT']\n{tests}")).unwrap();
        assert!(selector.matches(&case(&format!("MUL_MAT({selected})"))), "`{tests}` rejects {selected}");
        assert!(!selector.matches(&case(&format!("MUL_MAT({rejected})"))), "`{tests}` selects {rejected}");
    }
}

#[test]
fn other_ops_and_forms_are_not_selected() {
    let selector = selector("ops = ['SWIGLU', 'GEGLU']\nswapped = { not = 1 }").unwrap();
    assert!(selector.matches(&case("GEGLU(swapped=0)")));
    assert!(!selector.matches(&case("REGLU(swapped=0)")));
    assert!(!selector.matches(&case("GEGLU(split)")));
}

#[test]
fn bad_selectors_are_refused() {
    for (text, reason) in [
        ("m = 1", "needs `ops`"),
        ("ops = []", "`ops` is empty"),
        ("ops = ['MULMAT']", "unknown op"),
        ("ops = ['MUL_MAT', 'SCALE']\nm = 1", "unknown SCALE parameter `m`"),
        ("ops = ['MUL_MAT']\ntype_a = 'f17'", "unknown type"),
        ("ops = ['MUL_MAT']\nm = { above = 1 }", "above"),
        ("ops = ['MUL_MAT']\nm = { not_multiple_of = 0 }", "nonzero"),
        ("ops = ['MUL_MAT']\n'bs[x]' = 1", "bs[x]"),
    ] {
        assert_refused(selector(text), reason);
    }
}
