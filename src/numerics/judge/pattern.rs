//! Says in a few words where the wrong elements are, which often names the faulty loop.

use crate::tensor::{Shape, row_index};

pub fn describe(shape: Shape, wrong: &[bool]) -> String {
    let mut hit = shape.map(|size| vec![false; size]);
    let mut count = 0;
    for index in (0..wrong.len()).filter(|&index| wrong[index]) {
        let [i1, i2, i3] = row_index(shape, index / shape[0]);
        for (axis, position) in [index % shape[0], i1, i2, i3].into_iter().enumerate() {
            hit[axis][position] = true;
        }
        count += 1;
    }
    if count == wrong.len() {
        return "everything".into();
    }
    if count == 1 {
        return "one element".into();
    }

    // The smallest box that holds every wrong element.
    let spans = hit.map(|axis| {
        axis.iter().position(|hit| *hit).unwrap_or(0)..axis.iter().rposition(|hit| *hit).map_or(0, |last| last + 1)
    });
    let volume: usize = spans.iter().map(ExactSizeIterator::len).product();
    let narrowed: Vec<usize> = (0..4).filter(|&axis| spans[axis].len() < shape[axis]).collect();
    let range = |axis: usize| match &spans[axis] {
        _ if !narrowed.contains(&axis) => "..".to_owned(),
        span if span.len() == 1 => span.start.to_string(),
        span => format!("{}..{}", span.start, span.end),
    };
    let place = format!("[{}]", [0, 1, 2, 3].map(range).join(", "));
    match narrowed[..] {
        [] if 2 * count > volume => "nearly everything".into(),
        _ if 4 * count < volume || narrowed.is_empty() => "scattered".into(),
        _ if volume == spans[0].len() && 2 * volume > shape[0] && wrong.len() > shape[0] => format!("one row, {place}"),
        [0] if spans[0].len() == 1 => format!("one column, {place}"),
        [axis] if spans[axis].end == shape[axis] => format!("the tail of axis {axis}, {place}"),
        _ => format!("a block, {place}"),
    }
}

#[cfg(test)]
mod tests {
    use super::describe;

    fn pattern(is_wrong: impl Fn(usize, usize) -> bool) -> String {
        describe([16, 8, 1, 1], &(0..128).map(|index| is_wrong(index % 16, index / 16)).collect::<Vec<_>>())
    }

    #[test]
    fn common_patterns_are_named() {
        assert_eq!(pattern(|_, _| true), "everything");
        assert_eq!(pattern(|i0, i1| (i0, i1) == (3, 4)), "one element");
        assert_eq!(pattern(|_, i1| i1 == 5), "one row, [.., 5, .., ..]");
        assert_eq!(pattern(|i0, _| i0 == 2), "one column, [2, .., .., ..]");
        assert_eq!(pattern(|i0, _| i0 >= 13), "the tail of axis 0, [13..16, .., .., ..]");
        assert_eq!(pattern(|i0, i1| i0 == 2 * i1), "scattered");
    }
}
