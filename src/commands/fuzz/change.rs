//! Changes to a case's parameters, as drawing and shrinking both make them.

use crate::cases::Case;
use crate::graph::Value;

/// The whole numbers of a value.
pub fn numbers(value: &Value) -> &[i64] {
    match value {
        Value::Integer(number) => std::slice::from_ref(number),
        Value::List(items) => items,
        _ => &[],
    }
}

/// `value`, with each whole number changed, given its place.
pub fn renumbered(value: &Value, change: impl Fn(usize, i64) -> i64) -> Value {
    match value {
        Value::Integer(number) => Value::Integer(change(0, *number)),
        Value::List(items) => Value::List(items.iter().enumerate().map(|(at, item)| change(at, *item)).collect()),
        other => other.clone(),
    }
}

/// The elements of all tensors of the case.
pub fn size(case: &Case) -> usize {
    case.graph().nodes.iter().map(|node| node.layout.elements()).sum()
}

/// `None` if the result has no meaning, or lies outside ggml's contract.
pub fn with<'a>(case: &Case, changes: impl IntoIterator<Item = (&'a str, Value)>) -> Option<Case> {
    let changes: Vec<String> = changes.into_iter().map(|(name, value)| format!("{name}={value}")).collect();
    case.with(&changes.join(",")).ok().filter(|case| case.graph().breach.is_none())
}

/// Replaces a number in every parameter that has it, for sizes that must agree.
pub fn with_all(case: &Case, old: i64, new: i64) -> Option<Case> {
    let holders = case.params().0.iter().filter(|param| numbers(&param.value).contains(&old));
    with(case, holders.map(|param| (param.name, renumbered(&param.value, |_, at| if at == old { new } else { at }))))
}
