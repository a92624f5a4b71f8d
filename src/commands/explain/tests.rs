//! Maps of made-up errors, and the formats that are named for made-up kernels.

use super::candidates::Fit;
use super::map;
use super::narrowing::{Comparison, Narrowing};
use crate::cases::Case;
use crate::ggml::Device;
use crate::graph::Oracle;
use crate::graph::inputs::Inputs;
use crate::numerics::precision::{Environment, Profile};
use crate::runner::Evidence;
use crate::tensor::formats::Float;
use crate::tensor::{Operand, Type};

fn drawn(shape: [usize; 4], used: impl Fn(usize, usize) -> f64) -> String {
    let used: Vec<f64> = (0..shape.iter().product()).map(|index| used(index % shape[0], index / shape[0])).collect();
    map::draw(shape, &vec![0.0; used.len()], &used).join("\n")
}

#[test]
fn a_map_shows_the_corner_that_is_wrong() {
    let text = drawn([8, 6, 1, 1], |column, row| if column >= 5 && row >= 4 { 50.0 } else { 0.0 });
    for line in ["columns (axis 0): 5 to 7 (3 of 8)", "rows 0 to 3  ........", "rows 4 to 5  .....***  6 wrong"] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn a_large_map_keeps_single_errors_and_names_their_stride() {
    let text = drawn([4096, 50, 2, 1], |column, row| if column % 1024 == 31 && row == 99 { 2.0 } else { 0.5 });
    assert!(text.contains("31 to 3103 in steps of 1024") && text.contains("planes (axis 2): 1 (1 of 2)"), "{text}");
    assert!(text.contains(&format!("to [49,1,0]  {}  4 wrong", format!("+{}", ":".repeat(15)).repeat(4))), "{text}");
}

/// The narrowings that are named for the result that `kernel` makes from the sources and the exact result.
fn named(id: &str, kernel: impl Fn(&[Vec<f64>], &[f64]) -> Vec<f64>) -> Option<Vec<Narrowing>> {
    let graph = Case::parse(id).unwrap().graph();
    let inputs = Inputs::generate(&graph, id, 0);
    let read = |(node, _)| Operand::stored(&graph.layout(node), inputs.bytes(node)).values().into_owned();
    let got = kernel(&graph.inputs().map(read).collect::<Vec<_>>(), Oracle::evaluate(&graph, &inputs).values());
    let mut bytes = vec![0; Type::F32.bytes_for(got.len())];
    Type::F32.encode(&got, &mut bytes);
    let arithmetic = Profile::for_backend("CPU").unwrap().resolve(&Device::imagined("CPU"), &Environment::new());
    Fit::best(&Comparison::new(
        &Evidence { graph: graph.into(), inputs: inputs.into(), bytes: bytes.into(), scope: None },
        &arithmetic,
    ))
    .map(|fit| fit.narrowings)
}

fn named_product(add: impl Fn(f64, (&f64, &f64)) -> f64) -> Option<Vec<Narrowing>> {
    named("MUL_MAT(m=16,n=16,k=512)", |sources, _| {
        let pairs = sources[1].chunks(512).flat_map(|b| sources[0].chunks(512).map(move |a| a.iter().zip(b)));
        pairs.map(|pair| pair.fold(0.0, &add)).collect()
    })
}

#[test]
fn the_format_of_a_kernel_is_told_from_its_result() {
    use Float::{Bf16, F16};
    assert_eq!(named_product(|sum, (a, b)| Float::F32.round(sum + a * b)), Some(vec![]));
    assert_eq!(named_product(|sum, (a, b)| F16.round(sum + a * b)), Some(vec![Narrowing::Sums(F16)]));
    assert_eq!(named_product(|sum, (a, b)| sum + a * Bf16.round(*b)), Some(vec![Narrowing::Inputs(Some(1), Bf16)]));
    assert_eq!(
        named_product(|sum, (a, b)| sum + F16.round(*a) * F16.round(*b)),
        Some(vec![Narrowing::Inputs(None, F16)])
    );
    let rounded = named("RMS_NORM()", |_, exact| exact.iter().map(|value| Bf16.round(*value)).collect());
    assert_eq!(rounded, Some(vec![Narrowing::Result(Bf16)]));
}

#[test]
fn a_fault_of_logic_is_blamed_on_no_format() {
    assert_eq!(named_product(|sum, (a, b)| sum + a.abs() * b), None);
    assert_eq!(named("RMS_NORM()", |_, exact| exact.iter().rev().copied().collect()), None);
}
