//! Results that are each a short sum in f32.

use rayon::prelude::*;

use crate::graph::Reference;
use crate::numerics::budget::{Allowance, Budget, Moments, Sum};
use crate::numerics::precision::Accumulator;

pub struct Sums {
    pub values: Vec<f64>,
    /// The error of adding up each sum, and the sum of its terms' magnitudes.
    errors: Vec<(Allowance, f64)>,
}

impl Sums {
    /// `collect(index, terms)` pushes the terms of one result.
    pub fn new(count: usize, collect: impl Fn(usize, &mut Vec<f64>) + Sync) -> Self {
        let add_up = |terms: &mut Vec<f64>, index| {
            terms.clear();
            collect(index, terms);
            let moments = Moments::of(terms);
            let sum = Sum { terms: moments.count, energy: moments.squares, total: moments.sum.abs(), grid: 0.0 };
            // Neighbours share terms, and with them errors, so the whole limit counts as a bound.
            let error = Allowance::bound(sum.allowance(Accumulator::default()).reach());
            (moments.sum, (error, terms.iter().map(|term| term.abs()).sum::<f64>()))
        };
        let (values, errors) = (0..count).into_par_iter().with_min_len(1024).map_init(Vec::new, add_up).unzip();
        Self { values, errors }
    }

    /// The budget if each term has the relative error `term_error`.
    pub fn budget(&self, term_error: f64) -> Budget {
        self.errors.iter().map(|(error, size)| error.plus(Allowance::bound(term_error * size))).collect()
    }

    /// The reference if the terms are exact.
    pub fn reference(self) -> Reference {
        let budget = self.budget(0.0);
        Reference::new(self.values, move |_| budget.clone())
    }
}
