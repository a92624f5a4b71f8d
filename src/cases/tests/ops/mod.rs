//! The ops' references and error models, reached through their cases.

mod golden;
mod nodes;
mod recurrent;
mod router;
mod spatial;

use crate::cases::Case;

#[test]
fn reals_must_fit_the_integers_that_they_become() {
    assert!(Case::parse("CPY(type_dst=i32,amax=2e9)").is_ok());
    assert!(Case::parse("CPY(type_dst=i32,amax=3e9)").is_err());
}

#[test]
fn equal_values_need_an_eps() {
    assert!(Case::parse("NORM(eps=0,dist=constant)").is_err());
    assert!(Case::parse("NORM(dist=constant)").is_ok() && Case::parse("RMS_NORM(eps=0,dist=constant)").is_ok());
}
