//! The parameters that tell the cases that differ from those that do not.

use std::collections::{BTreeMap, BTreeSet};

use crate::util::text::split_list;

const MOST_CONDITIONS: usize = 3;
const MOST_VALUES: usize = 4;

type Params<'a> = BTreeMap<&'a str, &'a str>;

enum Values<'a> {
    Listed(BTreeSet<&'a str>),
    Between(u64, u64),
}

impl<'a> Values<'a> {
    /// `None` if a case leaves the parameter out, or if the values cannot be told briefly.
    fn of(name: &str, cases: &[Params<'a>]) -> Option<Self> {
        let values: BTreeSet<&str> = cases.iter().map(|params| params.get(name).copied()).collect::<Option<_>>()?;
        if values.len() <= MOST_VALUES {
            return Some(Self::Listed(values));
        }
        let numbers: BTreeSet<u64> = values.iter().map(|value| value.parse().ok()).collect::<Option<_>>()?;
        Some(Self::Between(*numbers.first()?, *numbers.last()?))
    }

    fn admit(&self, value: Option<&&str>) -> bool {
        value.is_some_and(|value| match self {
            Self::Listed(values) => values.contains(value),
            Self::Between(least, most) => value.parse().is_ok_and(|number: u64| (*least..=*most).contains(&number)),
        })
    }

    fn spell(&self) -> String {
        match self {
            Self::Listed(values) => {
                let mut values = Vec::from_iter(values.iter().copied());
                values.sort_by_key(|value| value.parse::<u64>().ok());
                values.join("|")
            }
            Self::Between(least, most) => format!("{least}..{most}"),
        }
    }
}

/// Conditions such as `type_a=f16` that all of `these` meet, each chosen to rule out the most of the `others` left.
pub fn conditions(these: Vec<&str>, others: Vec<&str>) -> Vec<String> {
    let [these, mut others] = [these, others].map(|cases| -> Vec<Params> {
        cases.into_iter().map(|text| split_list(text).filter_map(|item| item.split_once('=')).collect()).collect()
    });
    let names = these.first().into_iter().flat_map(Params::keys);
    let choices: Vec<_> = names.filter_map(|name| Some((*name, Values::of(name, &these)?))).collect();
    let mut conditions = Vec::new();
    while conditions.len() < MOST_CONDITIONS {
        let left = |(name, values): &&(&str, Values)| others.iter().filter(|case| values.admit(case.get(name))).count();
        // One that rules out only a few is likely a coincidence of the grid.
        let Some((name, values)) = choices.iter().min_by_key(left).filter(|best| 4 * left(best) < 3 * others.len())
        else {
            break;
        };
        others.retain(|case| values.admit(case.get(name)));
        conditions.push(format!("{name}={}", values.spell()));
    }
    conditions
}

#[cfg(test)]
mod tests {
    use super::conditions;

    #[test]
    fn the_parameters_that_matter_are_found() {
        let grid: Vec<(bool, String)> = ["f16", "f32", "q4_0"]
            .iter()
            .flat_map(|ty| {
                [1, 8, 17, 32, 64, 128, 512].map(|n| (*ty == "f16" && n > 16, format!("ty={ty},n={n},bs=[1,1]")))
            })
            .collect();
        let part = |differs| grid.iter().filter(|case| case.0 == differs).map(|case| case.1.as_str()).collect();
        assert_eq!(conditions(part(true), part(false)), ["ty=f16", "n=17..512"]);
        assert!(conditions(part(true), Vec::new()).is_empty());
    }
}
