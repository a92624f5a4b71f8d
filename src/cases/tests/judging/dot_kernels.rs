//! Correct dot products in low precision, carried out rounding by rounding. They are written after the
//! backends' kernels, and share nothing with the profiles or the error model.

use crate::tensor::formats::Float::{Bf16, F16, F32, Tf32};
use crate::tensor::formats::{Float, Group};
use crate::tensor::{Operand, Type};

fn truncate(format: Float, value: f64) -> f64 {
    f64::from_bits(value.to_bits() & u64::MAX << (53 - format.precision()))
}

#[derive(Clone, Copy)]
pub enum Conversion {
    Round(Float),
    Truncate(Float),
    /// Rounds, and turns subnormals into zero.
    Flush(Float),
}

impl Conversion {
    pub fn apply(self, value: f64) -> f64 {
        match self {
            Self::Round(format) => format.round(value),
            Self::Truncate(format) => truncate(format, value),
            Self::Flush(format) if value.abs() < format.min_normal() => 0.0,
            Self::Flush(format) => format.round(value),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Summing {
    /// Interleaved running sums, which are joined in f32.
    Lanes(Float, usize),
    /// One running sum, which takes this many terms at a time, as a tensor core does.
    Tiles(Conversion, usize),
}

impl Summing {
    fn total(self, terms: &[f64]) -> f64 {
        match self {
            Self::Lanes(format, count) => {
                let mut lanes = vec![0.0; count];
                for terms in terms.chunks(count) {
                    lanes.iter_mut().zip(terms).for_each(|(lane, term)| *lane = format.round(*lane + term));
                }
                lanes.iter().fold(0.0, |sum, lane| F32.round(sum + lane))
            }
            Self::Tiles(store, depth) => terms.chunks(depth).fold(0.0, |sum, tile| store.apply(sum + total(tile))),
        }
    }
}

fn total(values: &[f64]) -> f64 {
    values.iter().sum()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// How an 8-bit kernel removes the offset of the weights' unsigned codes.
#[derive(Clone, Copy, PartialEq)]
pub enum Offset {
    InIntegers,
    /// With an f16 sum of the quantised activations.
    QuantisedSum,
    /// With an f16 sum of the activations as they were.
    UnquantisedSum,
    /// The same, and a group's step and offset are kept in f16.
    HalfFactors,
    /// The same, and scales are multiplied in f16.
    HalfProducts,
}

#[derive(Clone, Copy)]
pub enum Operands {
    Floats(Conversion),
    /// Only the activations are converted.
    Activations(Float),
    Int8 {
        block: usize,
        scale: Float,
        offset: Offset,
    },
}

#[derive(Clone, Copy)]
pub struct DotKernel {
    pub operands: Operands,
    pub summing: Summing,
}

/// A row of weights as a kernel loads it.
pub struct Row {
    values: Vec<f64>,
    groups: Vec<Group>,
}

/// Activations as a kernel loads them.
pub struct Column {
    original: Vec<f64>,
    /// Converted values, or 8-bit codes.
    values: Vec<f64>,
    /// Each block's step, in f32.
    steps: Vec<f64>,
}

impl DotKernel {
    pub const PLAIN: Self = Self { operands: Operands::Activations(F32), summing: Summing::Lanes(F32, 32) };

    pub const fn floats(conversion: Conversion, summing: Summing) -> Self {
        Self { operands: Operands::Floats(conversion), summing }
    }

    pub const fn narrowing_to(format: Float) -> Self {
        Self { operands: Operands::Activations(format), ..Self::PLAIN }
    }

    pub const fn int8(block: usize, scale: Float, offset: Offset) -> Self {
        Self { operands: Operands::Int8 { block, scale, offset }, summing: Summing::Lanes(F32, 1) }
    }

    pub fn rows(&self, weights: &Operand) -> Vec<Row> {
        let convert = |&value: &f64| match self.operands {
            Operands::Floats(conversion) => conversion.apply(value),
            _ => value,
        };
        let row = |index| {
            let (mut values, mut groups) = (vec![0.0; weights.shape()[0]], Vec::new());
            weights.read_rows_and_groups(index, &mut values, &mut groups);
            Row { values: values.iter().map(convert).collect(), groups }
        };
        (0..weights.shape()[1..].iter().product()).map(row).collect()
    }

    pub fn column(&self, activations: &[f64]) -> Column {
        let (mut values, mut steps) = (activations.to_vec(), Vec::new());
        match self.operands {
            Operands::Floats(conversion) => values.iter_mut().for_each(|value| *value = conversion.apply(*value)),
            Operands::Activations(format) => values.iter_mut().for_each(|value| *value = format.round(*value)),
            Operands::Int8 { block, .. } => {
                for values in values.chunks_mut(block) {
                    let step = F32.round(values.iter().fold(0.0, |peak, value| value.abs().max(peak)) / 127.0);
                    values
                        .iter_mut()
                        .for_each(|value| *value = if step == 0.0 { 0.0 } else { (*value / step).round() });
                    steps.push(step);
                }
            }
        }
        Column { original: activations.to_vec(), values, steps }
    }

    pub fn dot(&self, row: &Row, column: &Column) -> f64 {
        let Operands::Int8 { block, scale, offset: removal } = self.operands else {
            return self.summing.total(&row.values.iter().zip(&column.values).map(|(a, b)| a * b).collect::<Vec<_>>());
        };
        let length = row.values.len() / row.groups.len();
        let term = |(index, &Group { step, offset }): (usize, &Group)| {
            let span = index * length..(index + 1) * length;
            let (codes, exact_scale) = (&column.values[span.clone()], column.steps[span.start / block]);
            let (signed, scale) = (dot(&row.values[span.clone()], codes), scale.round(exact_scale));
            let unsigned = if step == 0.0 { 0.0 } else { ((signed + offset * total(codes)) / step).round() };
            let sum = F16.round(match removal {
                Offset::QuantisedSum => exact_scale * total(codes),
                _ => total(&column.original[span]),
            });
            let (factor, subtrahend) = match removal {
                Offset::InIntegers => return F32.round(scale * signed),
                Offset::QuantisedSum | Offset::UnquantisedSum => (F32.round(step * scale), F32.round(offset * sum)),
                Offset::HalfFactors => (F32.round(F16.round(step) * scale), F32.round(F16.round(offset) * sum)),
                Offset::HalfProducts => (F16.round(step * scale), F16.round(offset * sum)),
            };
            F32.round(factor * unsigned - subtrahend)
        };
        self.summing.total(&row.groups.iter().enumerate().map(term).collect::<Vec<_>>())
    }

    /// MUL_MAT of two matrices.
    pub fn multiply(&self, operands: &[Operand]) -> Vec<f64> {
        let (rows, activations) = (self.rows(&operands[0]), operands[1].values());
        let columns: Vec<Column> =
            activations.chunks(operands[1].shape()[0]).map(|values| self.column(values)).collect();
        columns.iter().flat_map(|column| rows.iter().map(|row| self.dot(row, column))).collect()
    }
}

/// A kernel, the weight or key types that reach it, and the backends whose profiles must admit it.
pub struct Legal<Kernel> {
    pub name: &'static str,
    pub kernel: Kernel,
    pub types: &'static [&'static str],
    pub backends: &'static [&'static str],
}

impl<Kernel> Legal<Kernel> {
    pub fn takes(&self, ty: Type) -> bool {
        self.types.is_empty() || self.types.contains(&ty.name())
    }
}

pub const EVERYWHERE: &[&str] = &super::BACKENDS;
pub const ON_CPU: &[&str] = &["CPU", "Metal"];
pub const ON_GPU: &[&str] = &["CUDA", "Metal"];
pub const ELSEWHERE: &[&str] = &["Metal"];

pub const TENSOR_CORE: Summing = Summing::Tiles(Conversion::Truncate(F32), 8);

pub fn legal_products() -> Vec<Legal<DotKernel>> {
    use Conversion::{Flush, Round, Truncate};
    use Offset::{HalfFactors, HalfProducts, InIntegers, QuantisedSum, UnquantisedSum};
    use Summing::{Lanes, Tiles};
    let (floats, int8) = (DotKernel::floats, DotKernel::int8);
    let legal = |name, kernel, types, backends| Legal { name, kernel, types, backends };
    let k_quants = &["q2_K", "q3_K", "q4_K", "q5_K", "q6_K"];
    vec![
        legal("f32 lanes", DotKernel::PLAIN, &[], EVERYWHERE),
        legal("one f32 sum", floats(Round(F32), Lanes(F32, 1)), &["f32", "q4_1"], EVERYWHERE),
        legal("f16 activations", DotKernel::narrowing_to(F16), &["f16"], EVERYWHERE),
        legal("bf16 activations", DotKernel::narrowing_to(Bf16), &["bf16"], EVERYWHERE),
        legal("truncated bf16", floats(Truncate(Bf16), TENSOR_CORE), &["bf16"], ELSEWHERE),
        legal("truncated TF32", floats(Truncate(Tf32), TENSOR_CORE), &["f32"], ON_GPU),
        legal("rounded TF32", floats(Round(Tf32), TENSOR_CORE), &["f32", "f16", "bf16"], ON_GPU),
        legal("f16 tensor cores", floats(Round(F16), TENSOR_CORE), &["f16"], ON_GPU),
        legal("bf16 tensor cores", floats(Round(Bf16), TENSOR_CORE), &["bf16"], ON_GPU),
        legal("f16 lanes", floats(Round(F16), Lanes(F16, 64)), &["f16"], ON_GPU),
        legal("f16 tiles", floats(Round(F16), Tiles(Round(F16), 16)), &["f16"], ON_GPU),
        legal("decoded to f16", floats(Flush(F16), TENSOR_CORE), &["f32", "q4_0", "q6_K"], ELSEWHERE),
        legal("one f16 sum", floats(Flush(F16), Lanes(F16, 1)), &["f16", "q4_K"], ELSEWHERE),
        legal("blocks of 32", int8(32, F16, InIntegers), &["q4_0", "q5_0", "q8_0"], EVERYWHERE),
        legal("blocks of 32 for K-quants", int8(32, F16, InIntegers), k_quants, ON_GPU),
        legal("blocks of 256", int8(256, F32, InIntegers), k_quants, ON_CPU),
        legal("quantised sums", int8(32, F16, QuantisedSum), &["q4_1", "q5_1"], ON_CPU),
        legal("unquantised sums", int8(32, F16, UnquantisedSum), &["q4_0", "q4_1", "q5_0", "q5_1"], ON_GPU),
        legal("f16 group factors", int8(32, F16, HalfFactors), &["q4_K", "q5_K"], ON_GPU),
        legal("blocks of 64", int8(64, F16, HalfFactors), &["q2_K"], &["CUDA"]),
        legal("f16 scale products", int8(32, F16, HalfProducts), &["q4_1", "q5_1"], &["CUDA"]),
    ]
}
