//! The freedom of a result that holds positions, chosen by their keys.

/// Each row of the result picks distinct positions from a row of keys. A pick may differ from the
/// reference's only if both have the same key.
#[derive(Clone, Debug)]
pub struct Ranking {
    /// Rows of `candidates` keys.
    pub keys: Vec<f64>,
    pub candidates: usize,
    /// The positions picked from each row of keys.
    pub picks: usize,
    /// Whether the picks must come in the reference's order.
    pub ordered: bool,
}
