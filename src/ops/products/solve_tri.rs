//! SOLVE_TRI: the `X` with `A X = B`, for a lower triangular `A`. Axis 0 runs along the rows of all three.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, uniform};
use crate::graph::{Context, Graph, Op, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget, Sum};
use crate::numerics::precision::Accumulator;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "SOLVE_TRI",
    forms: &["type=f32,ne_lhs=[10,10,4,3],ne_rhs=[3,10,4,3]"],
    extras: "",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (lhs, rhs) = (params.shape("ne_lhs")?, params.shape("ne_rhs")?);
    ensure!(params.ty("type") == Type::F32, "ggml defines this op only for f32");
    ensure!(lhs[0] == lhs[1] && lhs[1..] == rhs[1..], "the shapes must be [n,n,a,b] and [k,n,a,b]");
    let a = graph.input("a", Type::F32, lhs, triangle())?;
    let b = graph.input("b", Type::F32, rhs, params.signal()?.fill())?;
    graph.apply(SolveTri, &[a, b], Type::F32, rhs).map(drop)
}

/// The condition of a triangle of like entries grows exponentially with its size. This one's stays small.
fn triangle() -> Fill {
    Fill::rows(|row, values| {
        let (diagonal, size) = (row.index[0], (values.len() as f64).sqrt().recip());
        values.fill(0.0);
        uniform(row.rng, -size, size, &mut values[..diagonal]);
        uniform(row.rng, -0.5, 0.5, &mut values[diagonal..=diagonal]);
        values[diagonal] += 0.5f64.copysign(values[diagonal]);
    })
}

/// Adds `weights[t]` times row `t` of `rows` to `sums`.
fn add_rows(sums: &mut [f64], weights: impl Iterator<Item = f64>, rows: &[f64]) {
    for (weight, row) in weights.zip(rows.chunks(sums.len())) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
    }
}

/// Forward substitution, which turns the `n` rows of `B` into those of `X`.
fn solve(a: &[f64], n: usize, rows: &mut [f64]) {
    let width = rows.len() / n;
    for (i, coefficients) in a.chunks(n).enumerate() {
        let (solved, rest) = rows.split_at_mut(i * width);
        add_rows(&mut rest[..width], coefficients.iter().map(|coefficient| -coefficient), solved);
        rest[..width].iter_mut().for_each(|value| *value /= coefficients[i]);
    }
}

/// Rounding leaves a residual `R` in each equation, and the solution is then off by at most `|A⁻¹| |R|`.
fn error_bounds(a: &[f64], n: usize, b: &[f64], x: &[f64], divide_error: f64) -> Vec<f64> {
    let width = b.len() / n;
    let squares: Vec<f64> = x.iter().map(|x| x * x).collect();
    let mut residuals = Vec::with_capacity(b.len());
    for (i, coefficients) in a.chunks(n).enumerate() {
        let mut energies = vec![0.0; width];
        add_rows(&mut energies, coefficients[..i].iter().map(|coefficient| coefficient * coefficient), &squares);
        for (index, energy) in (i * width..).zip(energies) {
            let dividend = (coefficients[i] * x[index]).abs();
            let (energy, total) = (energy + b[index] * b[index], dividend + b[index].abs());
            let sum = Sum { terms: i as f64 + 1.0, energy, total, grid: 0.0 };
            residuals.push(sum.allowance(Accumulator::default()).reach() + divide_error * dividend);
        }
    }
    let mut inverse: Vec<f64> = (0..n * n).map(|index| f64::from(index / n == index % n)).collect();
    solve(a, n, &mut inverse);
    let mut bounds = vec![0.0; b.len()];
    for (i, (bounds, gains)) in bounds.chunks_mut(width).zip(inverse.chunks(n)).enumerate() {
        add_rows(bounds, gains[..=i].iter().map(|gain| gain.abs()), &residuals);
    }
    bounds
}

fn budget(context: &Context) -> Budget {
    let ([width, n, ..], divide_error) = (context.sources[1].shape(), context.arithmetic.functions.divide_error());
    let (a, b) = (context.sources[0].values(), context.sources[1].values());
    let systems = a.chunks(n * n).zip(b.chunks(n * width)).zip(context.result.chunks(n * width));
    systems.flat_map(|((a, b), x)| error_bounds(a, n, b, x, divide_error)).map(Allowance::bound).collect()
}

struct SolveTri;

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, b] = node.all()?;
    node.fits(a.ne[0] == a.ne[1] && a.ne[1..] == b.ne[1..])?;
    node.gives(Type::F32, b.ne)?;
    Ok(Box::new(SolveTri))
}

impl Op for SolveTri {
    fn name(&self) -> &'static str {
        "SOLVE_TRI"
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { triangle() } else { signal.fill() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let (left, lower, unit_diagonal) = (true, true, false);
        ggml.node(ggml_solve_tri, (sources[0], sources[1], left, lower, unit_diagonal))
    }

    fn flops(&self, sources: &[Layout], result: &Layout) -> f64 {
        (sources[0].ne[0] + 1) as f64 * result.elements() as f64
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let ([width, n, ..], mut values) = (result.ne, sources[1].values().into_owned());
        sources[0].values().chunks(n * n).zip(values.chunks_mut(n * width)).for_each(|(a, rows)| solve(a, n, rows));
        Reference::new(values, budget)
    }
}
