//! Which case a job takes next, and whether that case may use all cores.
//!
//! Half of the jobs go through the cases in order, so that results come as they are due. The others go ahead, costliest
//! first: no long case is then left for the end, and their references fill the cores while small cases wait for a GPU.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// A case is heavy if a core's share of the run holds fewer than this many like it.
const HEAVY_CASES_PER_CORE: u64 = 64;
/// A heavy case keeps about so many cores busy. More such cases at once would only take more memory.
const CORES_PER_HEAVY_CASE: usize = 4;

struct Lane {
    cases: Vec<usize>,
    next: AtomicUsize,
    /// It is open to the jobs below this number.
    jobs: usize,
}

impl Lane {
    fn new(cases: Vec<usize>, jobs: usize) -> Self {
        Self { cases, next: AtomicUsize::new(0), jobs }
    }
}

pub struct Queue {
    /// A job takes from the first that is open to it and not empty. The last has all cases, in order.
    lanes: Vec<Lane>,
    is_taken: Vec<AtomicBool>,
    /// Cases that are heavy for what is left of the run. The others keep to one core, and wait for no heavy case.
    uses_all_cores: Vec<bool>,
}

impl Queue {
    pub fn in_order(cases: usize) -> Self {
        Self {
            lanes: vec![Lane::new((0..cases).collect(), usize::MAX)],
            is_taken: (0..cases).map(|_| AtomicBool::new(false)).collect(),
            uses_all_cores: vec![true; cases],
        }
    }

    pub fn by_cost(costs: &[u64], jobs: usize, cores: usize) -> Self {
        let is_heavy = |cost: u64, all: u64| cost > all / (cores as u64 * HEAVY_CASES_PER_CORE);
        let total = costs.iter().copied().fold(0, u64::saturating_add);
        let mut costly: Vec<usize> =
            (0..costs.len()).filter(|&index| costs[index] > total / costs.len() as u64).collect();
        costly.sort_by_key(|&index| Reverse(costs[index]));
        let (heavy, large) = costly.into_iter().partition(|&index| is_heavy(costs[index], total));
        let ahead = [Lane::new(heavy, cores.div_ceil(CORES_PER_HEAVY_CASE).min(jobs / 2)), Lane::new(large, jobs / 2)];

        let (mut queue, mut rest) = (Self::in_order(costs.len()), total);
        queue.lanes.splice(..0, ahead);
        for (uses_all_cores, &cost) in queue.uses_all_cores.iter_mut().zip(costs).filter(|_| jobs >= cores) {
            *uses_all_cores = is_heavy(cost, rest);
            rest = rest.saturating_sub(cost);
        }
        queue
    }

    pub fn next(&self, job: usize) -> Option<usize> {
        self.lanes.iter().filter(|lane| job < lane.jobs).find_map(|lane| {
            let mut rest = std::iter::from_fn(|| lane.cases.get(lane.next.fetch_add(1, Relaxed)).copied());
            rest.find(|&index| !self.is_taken[index].swap(true, Relaxed))
        })
    }

    pub fn uses_all_cores(&self, index: usize) -> bool {
        self.uses_all_cores[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAVY: [usize; 2] = [900, 500];
    const LARGE: [usize; 2] = [700, 300];

    fn queue(jobs: usize) -> Queue {
        let mut costs = [10; 1000];
        HEAVY
            .into_iter()
            .zip([5000, 4000])
            .chain(LARGE.into_iter().zip([60, 50]))
            .for_each(|(at, cost)| costs[at] = cost);
        Queue::by_cost(&costs, jobs, 4)
    }

    #[test]
    fn half_of_the_jobs_go_ahead_and_every_case_is_taken_once() {
        let queue = queue(4);
        let mut taken = [0, 1, 2, 3, 1, 1, 0, 0].map(|job| queue.next(job).unwrap()).to_vec();
        assert_eq!(taken, [HEAVY[0], LARGE[0], 0, 1, LARGE[1], 2, HEAVY[1], 3]);
        taken.extend(std::iter::from_fn(|| queue.next(3)));
        taken.sort_unstable();
        assert!(taken.into_iter().eq(0..1000));
    }

    #[test]
    fn only_heavy_cases_and_the_last_ones_use_all_cores() {
        assert_eq!(
            [0, LARGE[1], HEAVY[1], 999].map(|index| queue(4).uses_all_cores(index)),
            [false, false, true, true]
        );
    }

    #[test]
    fn a_lone_job_keeps_the_order_and_uses_all_cores() {
        let queue = queue(1);
        assert!(std::iter::from_fn(|| queue.next(0)).eq(0..1000));
        assert!(queue.uses_all_cores(0));
    }
}
