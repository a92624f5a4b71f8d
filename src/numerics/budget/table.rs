//! Summaries of many vectors, stored field by field, so that the allowances of neighbouring elements are worked
//! out in vector registers. Models that run here multiply by reciprocals, which the compiler can share or take out of the loop.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::Allowance;
use crate::util::simd;
use crate::util::simd::tuned;

pub const WIDTH: usize = 16;

/// A `T` is `FIELDS` numbers.
pub struct Table<T, const FIELDS: usize> {
    batches: Vec<[[f64; WIDTH]; FIELDS]>,
    summary: PhantomData<T>,
}

impl<T: Pod, const FIELDS: usize> Table<T, FIELDS>
where
    [f64; FIELDS]: Pod,
{
    pub fn new(summaries: &[T]) -> Self {
        let transpose = |summaries: &[T]| {
            let rows: &[[f64; FIELDS]] = bytemuck::cast_slice(summaries);
            std::array::from_fn(|field| std::array::from_fn(|lane| rows[lane.min(rows.len() - 1)][field]))
        };
        Self { batches: summaries.chunks(WIDTH).map(transpose).collect(), summary: PhantomData }
    }

    /// Lets each of `allowances` also admit what `allowance` gives for its summary and its element of each of `inputs`.
    /// They start at summary `first`, a multiple of [`WIDTH`].
    #[inline(always)]
    pub fn widen<const N: usize>(
        &self,
        first: usize,
        allowances: &mut [Allowance],
        inputs: [&[f64]; N],
        allowance: impl Fn(&T, [f64; N]) -> Allowance + Copy,
    ) {
        let batches = self.batches[first / WIDTH..].iter().zip(allowances.chunks_mut(WIDTH)).enumerate();
        tuned!(for (index, (batch, allowances)) in batches {
            // A copy, which the compiler knows that it can read under any condition.
            #[expect(clippy::redundant_locals)]
            let allowance = allowance;
            let [mut sigma, mut bias, mut loss, mut overflows] = [[0.0; WIDTH]; 4];
            let mut elements = [[0.0; WIDTH]; N];
            for (elements, input) in elements.iter_mut().zip(inputs) {
                let rest = &input[index * WIDTH..];
                *elements = match rest.first_chunk() {
                    Some(whole) => *whole,
                    None => simd::array(|lane| rest[lane.min(rest.len() - 1)]),
                };
            }
            for lane in 0..WIDTH {
                let mut fields = [0.0; FIELDS];
                fields.iter_mut().zip(batch).for_each(|(field, lanes)| *field = lanes[lane]);
                let one = allowance(&bytemuck::cast(fields), simd::array(|input| elements[input][lane]));
                (sigma[lane], bias[lane], loss[lane]) = (one.sigma, one.bias, one.loss);
                overflows[lane] = if one.overflows { 1.0 } else { 0.0 };
            }
            for (lane, allowance) in allowances.iter_mut().enumerate() {
                let (sigma, bias, loss, overflows) = (sigma[lane], bias[lane], loss[lane], overflows[lane] > 0.0);
                *allowance = allowance.or(Allowance { sigma, bias, loss, overflows });
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_allowance_gets_its_own_summary_and_result() {
        let summaries: Vec<[f64; 2]> = (0..37).map(|index| [f64::from(index), 0.5]).collect();
        let results: Vec<f64> = (0..21).map(|index| f64::from(index % 5)).collect();
        let allowance =
            |&[sigma, loss]: &[f64; 2], [bias]: [f64; 1]| Allowance { sigma, bias, loss, overflows: bias > 3.0 };
        let mut tuned = vec![Allowance::bound(2.0); 21];
        Table::<_, 2>::new(&summaries).widen(WIDTH, &mut tuned, [&results], allowance);
        let plain = summaries[WIDTH..]
            .iter()
            .zip(results)
            .map(|(one, result)| Allowance::bound(2.0).or(allowance(one, [result])));
        assert_eq!(tuned, plain.collect::<Vec<_>>());
    }
}
