//! Sorts the slots of all tokens by expert, so that each expert has one product to compute.

use std::ops::Range;

/// The position of a slot whose id is out of range.
const NOWHERE: i32 = -2;
/// The id, and the position, of a slot without an expert.
const SKIPPED: i32 = -1;

#[derive(Debug, PartialEq)]
pub struct Routing {
    /// The row of activations at each sorted position.
    pub picks: Vec<i32>,
    /// The sorted position of each row of the result.
    pub positions: Vec<i32>,
    /// The experts in use, each with its positions.
    pub groups: Vec<(usize, Range<usize>)>,
}

impl Routing {
    /// `ids` has `used` for each token. A token has `slots` rows of activations, which its ids take in turn.
    pub fn new(ids: &[i32], experts: usize, used: usize, slots: usize) -> Self {
        let valid = |(row, &id): (usize, &i32)| Some((usize::try_from(id).ok().filter(|&id| id < experts)?, row));
        let mut sorted: Vec<(usize, usize)> = ids.iter().enumerate().filter_map(valid).collect();
        sorted.sort_unstable();

        let positions = ids.iter().map(|&id| if id == SKIPPED { SKIPPED } else { NOWHERE }).collect();
        let mut routing = Self { picks: Vec::new(), positions, groups: Vec::new() };
        for group in sorted.chunk_by(|a, b| a.0 == b.0) {
            let start = routing.picks.len();
            routing.groups.push((group[0].0, start..start + group.len()));
            for &(_, row) in group {
                routing.positions[row] = routing.picks.len() as i32;
                routing.picks.push((row / used * slots + row % used % slots) as i32);
            }
        }
        routing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_grouped_by_expert() {
        let routing = Routing::new(&[3, 0, 0, 1, 3, 0], 4, 2, 2);
        assert_eq!(routing.groups, [(0, 0..3), (1, 3..4), (3, 4..6)]);
        assert_eq!(routing.picks, [1, 2, 5, 3, 0, 4]);
        assert_eq!(routing.positions, [4, 0, 1, 3, 5, 2]);
    }

    #[test]
    fn broadcast_activations_are_picked_by_token() {
        assert_eq!(Routing::new(&[3, 0, 0, 1, 3, 0], 4, 2, 1).picks, [0, 1, 2, 1, 0, 2]);
    }

    #[test]
    fn ids_out_of_range_go_nowhere() {
        let routing = Routing::new(&[-1, 2, 4, i32::MIN], 4, 2, 2);
        let positions = vec![SKIPPED, 0, NOWHERE, NOWHERE];
        assert_eq!(routing, Routing { picks: vec![1], positions, groups: vec![(2, 0..1)] });
    }
}
