//! The order in which the arms run one case.

use anyhow::Result;

/// The result of `run` for each number below `count`. `first_gpu` goes first, and the others get its result. If it
/// `has_crashed` they go one by one: kernels that fault in several processes at once stall a card for seconds. Otherwise
/// they all go at once.
pub fn run_all<T: Send + Sync>(
    count: usize,
    first_gpu: Option<usize>,
    run: impl Fn(usize, Option<&T>) -> Result<T> + Sync,
    has_crashed: impl Fn(&T) -> bool,
) -> Result<Vec<T>> {
    let first = first_gpu.map(|index| run(index, None)).transpose()?;
    let run = &|index| run(index, first.as_ref());
    let mut rest = (0..count).filter(|&index| Some(index) != first_gpu);
    let mut results: Vec<T> = match first.as_ref().is_some_and(has_crashed) {
        true => rest.map(run).collect::<Result<_>>(),
        false => std::thread::scope(|scope| {
            let own = rest.next();
            let others: Vec<_> = rest.map(|index| scope.spawn(move || run(index))).collect();
            let others = others.into_iter().map(|other| other.join().expect("a run does not panic"));
            own.map(run).into_iter().chain(others).collect()
        }),
    }?;
    if let Some((index, result)) = first_gpu.zip(first) {
        results.insert(index, result);
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use super::*;

    #[test]
    fn after_a_crash_of_the_first_gpu_the_others_run_one_by_one() {
        let (runs, here) = (Mutex::new(Vec::new()), std::thread::current().id());
        let run = |index, first: Option<&usize>| {
            assert_eq!(first, (index != 1).then_some(&1));
            runs.lock().unwrap().push((index, std::thread::current().id()));
            Ok(index)
        };
        assert_eq!(run_all(3, Some(1), run, |_| true).unwrap(), [0, 1, 2]);
        assert_eq!(runs.into_inner().unwrap(), [(1, here), (0, here), (2, here)]);
    }

    #[test]
    fn otherwise_they_run_at_once() {
        for (first_gpu, has_crashed) in [(Some(1), false), (None, true)] {
            let together = Barrier::new(3 - first_gpu.iter().count());
            let run = |index, _: Option<&_>| Ok((index, Some(index) != first_gpu && together.wait().is_leader()));
            let (order, leaders): (Vec<_>, Vec<_>) =
                run_all(3, first_gpu, run, |_| has_crashed).unwrap().into_iter().unzip();
            assert_eq!((order, leaders.iter().filter(|is_leader| **is_leader).count()), (vec![0, 1, 2], 1));
        }
    }
}
