//! The order in which the arms run one case.

use anyhow::Result;

/// The result of `run` for each number below `count`. The `scout` goes first, and if it `has_crashed` the others go
/// one by one: kernels that fault in several processes at once stall a card for seconds. Otherwise they all go at once.
pub fn run_all<T: Send>(
    count: usize,
    scout: Option<usize>,
    run: impl Fn(usize) -> Result<T> + Sync,
    has_crashed: impl Fn(&T) -> bool,
) -> Result<Vec<T>> {
    let (scouted, run) = (scout.map(&run).transpose()?, &run);
    let mut rest = (0..count).filter(|&index| Some(index) != scout);
    let mut results: Vec<T> = match scouted.as_ref().is_some_and(has_crashed) {
        true => rest.map(run).collect::<Result<_>>(),
        false => std::thread::scope(|scope| {
            let own = rest.next();
            let others: Vec<_> = rest.map(|index| scope.spawn(move || run(index))).collect();
            let others = others.into_iter().map(|other| other.join().expect("a run does not panic"));
            own.map(run).into_iter().chain(others).collect()
        }),
    }?;
    if let Some((index, result)) = scout.zip(scouted) {
        results.insert(index, result);
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Duration;

    use super::*;

    /// Each number once as its run starts, and once as it ends.
    fn events(scout: Option<usize>, crashes: bool) -> Vec<usize> {
        let events = Mutex::new(Vec::new());
        let run = |index| {
            events.lock().unwrap().push(index);
            std::thread::sleep(Duration::from_millis(500));
            events.lock().unwrap().push(index);
            Ok(index)
        };
        assert_eq!(run_all(3, scout, run, |_| crashes).unwrap(), [0, 1, 2]);
        events.into_inner().unwrap()
    }

    #[test]
    fn only_a_scout_that_crashes_keeps_the_others_apart() {
        assert_eq!(events(Some(1), true), [1, 1, 0, 0, 2, 2]);
        let scouted = events(Some(1), false);
        assert!(scouted.starts_with(&[1, 1]) && scouted[2] != scouted[3], "{scouted:?}");
        let together = events(None, true);
        assert_eq!(together[..3].iter().collect::<std::collections::HashSet<_>>().len(), 3, "{together:?}");
    }
}
