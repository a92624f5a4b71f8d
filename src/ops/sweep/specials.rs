//! `special`: NaN, infinities, zeros and subnormals among an input's values, or every value of a 16-bit format.

use anyhow::{Result, ensure};
use half::{bf16, f16};

use super::contract::{Data, NonFinite};
use super::{Operands, Use, uses_downstream};
use crate::graph::inputs::indices::below;
use crate::graph::inputs::{Fill, Row, unit_interval};
use crate::graph::{Graph, NodeId};
use crate::tensor::formats::Float;
use crate::tensor::{Layout, row_number};

#[derive(Clone, Copy)]
pub enum Special {
    NonFinite(f64),
    Zeros,
    Subnormals,
    Every(Float),
}

pub const NAMES: &[(&str, Option<Special>)] = &[
    ("none", None),
    ("nan", Some(Special::NonFinite(f64::NAN))),
    ("inf", Some(Special::NonFinite(f64::INFINITY))),
    ("-inf", Some(Special::NonFinite(f64::NEG_INFINITY))),
    ("zeros", Some(Special::Zeros)),
    ("denormals", Some(Special::Subnormals)),
    ("every_f16", Some(Special::Every(Float::F16))),
    ("every_bf16", Some(Special::Every(Float::Bf16))),
];

const CODES: usize = 1 << 16;

/// The values that have one right result in all the ops between an input and the graph's result.
struct Domain {
    non_finite: Vec<NonFinite>,
    has_negative_subnormals: bool,
}

impl Domain {
    /// `None` if the input must keep its data.
    fn of(graph: &Graph, input: NodeId, amax: f64) -> Option<Self> {
        let uses = uses_downstream(graph, input);
        if uses.iter().any(|used| used.needs_its_data(graph)) {
            return None;
        }
        let defines = |used: &Use, value: NonFinite| {
            let (defined, result) = (used.terms().defined, graph.layout(used.node).ty);
            // Blocks and integers have no code for it. A sort, which takes no NaN, gives positions and not values.
            let quantises = used.sources.iter().any(|&source| graph.layout(source).ty.block_len() > 1);
            let can_store = result.float().is_some() || !defined.contains(&NonFinite::Nan);
            // An infinity that meets a computed operand would tell an exact zero from a tiny one.
            let is_plain = value == NonFinite::Nan || graph.ops().count() == 1;
            let is_in_range = value == NonFinite::Nan || !used.terms().narrows || (0.1..=10.0).contains(&amax);
            defined.contains(&value) && !quantises && can_store && is_plain && is_in_range
        };
        let mut non_finite = vec![NonFinite::Nan, NonFinite::Infinity, NonFinite::NegativeInfinity];
        non_finite.retain(|&value| uses.iter().all(|used| defines(used, value)));
        Some(Self { non_finite, has_negative_subnormals: uses.iter().all(|used| used.terms().data == Data::Free) })
    }

    fn holds(&self, value: f64) -> bool {
        match NonFinite::of(value) {
            Some(kind) => self.non_finite.contains(&kind),
            None => self.has_negative_subnormals || value >= 0.0 || value <= -Float::F32.min_normal(),
        }
    }
}

/// One value in the first row and in one of every three others: at an end, where loops go wrong, or anywhere.
fn spike(row: &mut Row, values: &mut [f64], value: f64) {
    if row.index == [0; 3] || below(row.rng, 3) == 0 {
        let columns = [values.len() - 1, 0, below(row.rng, values.len()), below(row.rng, values.len())];
        values[columns[below(row.rng, columns.len())]] = value;
    }
}

/// Values of either sign below `limit`: in the whole of one row in four, and in a quarter of each other row.
fn scatter(row: &mut Row, values: &mut [f64], limit: f64) {
    let is_whole = row.index != [0; 3] && below(row.rng, 4) == 0;
    for value in values {
        if is_whole || below(row.rng, 4) == 0 {
            *value = limit * (2.0 * unit_interval(row.rng) - 1.0);
        }
    }
}

/// Element `index` of a run through the codes of `format`. Further runs, which only f32 can hold, have the midpoints
/// between neighbouring values, and then the numbers just below and just above these.
fn every(format: Float, index: usize) -> f64 {
    let code = (index % CODES) as u16;
    let value = if format == Float::F16 { f16::from_bits(code).to_f64() } else { bf16::from_bits(code).to_f64() };
    let midpoint = (value + format.half_ulp(value).max(format.subnormal_error()).copysign(value)) as f32;
    match index / CODES % 4 {
        // A NaN code may be the very one that marks an unwritten result.
        _ if value.is_nan() => f64::NAN.copysign(value),
        _ if value.is_infinite() => value,
        0 => value,
        1 => midpoint.into(),
        2 => midpoint.next_down().into(),
        _ => midpoint.next_up().into(),
    }
}

fn can_hold_every(graph: &Graph, input: NodeId, codes: Float) -> bool {
    let layout = graph.layout(input);
    let has_room = layout.elements() >= CODES && [Some(codes), Some(Float::F32)].contains(&layout.ty.float());
    has_room && graph.result().layout.ty.float().is_some()
}

fn with(fill: &Fill, special: Special, layout: Layout, format: Float, domain: Domain) -> Fill {
    fill.clone().then(move |row, values| {
        match special {
            Special::NonFinite(value) => spike(row, values, value),
            Special::Zeros => scatter(row, values, 0.0),
            // None may round up to a normal number, whose half a kernel could flush unforeseen.
            Special::Subnormals => scatter(row, values, 0.99 * format.min_normal()),
            Special::Every(codes) => {
                let first = row_number(layout.ne, row.index) * values.len();
                (first..).zip(values.iter_mut()).for_each(|(index, value)| *value = every(codes, index));
            }
        }
        if matches!(special, Special::Subnormals | Special::Every(_)) {
            values.iter_mut().filter(|value| !domain.holds(**value)).for_each(|value| *value = 0.0);
        }
    })
}

pub fn add(graph: &mut Graph, operands: &Operands, special: Special, amax: f64) -> Result<()> {
    let (mut has_added, mut breach) = (false, None);
    for &input in &operands.nodes {
        let layout = graph.layout(input);
        let (Some(format), Some(domain)) = (layout.ty.float(), Domain::of(graph, input, amax)) else { continue };
        match special {
            Special::NonFinite(value) if !domain.holds(value) => {
                breach = Some(format!("ggml leaves the result open for {value} in {}", graph.describe(input)));
                continue;
            }
            Special::Every(codes) if !can_hold_every(graph, input, codes) => continue,
            _ => {}
        }
        let entry = graph.input_mut(input);
        (entry.fill, has_added) = (with(&entry.fill, special, layout, format, domain), true);
    }
    ensure!(
        has_added || breach.is_some(),
        "no chosen operand takes this `special`: it needs floats that are free to change, \
         and for every value of a format, 65,536 or more of that format or of f32"
    );
    graph.breach = breach.filter(|_| operands.are_named || !has_added);
    Ok(())
}
