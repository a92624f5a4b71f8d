//! Libraries that two arms bring in different versions, such as cuBLAS, as factors of their own.

use std::collections::{BTreeMap, BTreeSet};

use crate::cases::Setup;
use crate::ggml::provenance::{Library, Provenance, loader_name};

type Families<'a> = BTreeMap<String, Vec<&'a Library>>;

fn families<'a>(libraries: impl Iterator<Item = &'a Library>) -> Families<'a> {
    let mut families = Families::new();
    libraries.for_each(|library| families.entry(Setup::family(&library.path)).or_default().push(library));
    families
}

fn differ(one: &[&Library], other: &[&Library]) -> bool {
    Library::fingerprint(one.iter().copied()) != Library::fingerprint(other.iter().copied())
}

/// The families of notable libraries that only one of two arms loaded, or that they loaded with other contents.
pub fn differing_libraries(loaded: [&Provenance; 2]) -> Vec<String> {
    let [ours, theirs] = loaded.map(|provenance| families(provenance.notable()));
    let names: BTreeSet<&String> = ours.keys().chain(theirs.keys()).collect();
    let is_different = |name: &&String| ours.get(*name).zip(theirs.get(*name)).is_none_or(|(a, b)| differ(a, b));
    names.into_iter().filter(is_different).cloned().collect()
}

/// The two arms, with each dependency in which they differ named as an override, so that it can be crossed.
///
/// The list names the dependencies that cannot be: the loader takes no library for one of another SONAME.
pub fn expose_dependencies(arms: [(&Setup, &Provenance); 2]) -> ([Setup; 2], Vec<String>) {
    let (mut setups, mut bound) = (arms.map(|(setup, _)| setup.clone()), Vec::new());
    let [ours, theirs] = arms.map(|(_, loaded)| families(loaded.notable().filter(|library| library.is_dependency())));
    for (family, one) in &ours {
        let Some(other) = theirs.get(family).filter(|other| differ(one, other)) else { continue };
        let fits =
            |a: &&Library| other.iter().all(|b| a.stem() != b.stem() || loader_name(&a.path) == loader_name(&b.path));
        if !one.iter().all(fits) {
            bound.push(family.clone());
            continue;
        }
        for (setup, libraries) in setups.iter_mut().zip([one, other]) {
            if setup.libraries.iter().all(|library| Setup::family(library) != *family) {
                setup.libraries.extend(libraries.iter().map(|library| library.path.clone()));
            }
        }
    }
    (setups, bound)
}
