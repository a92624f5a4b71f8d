//! Signs that a comparison is not of what its author meant.

use crate::cases::{Factor, Setup};
use crate::ggml::provenance::{Library, Provenance};

/// Each arm comes with what it really loaded.
pub fn warnings(arms: &[(&Setup, &Provenance)]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, &(arm, loaded)) in arms.iter().enumerate() {
        let name = &arm.name;
        let is_override = |library: &Library| arm.libraries.contains(&library.path);
        let strays = loaded.strays().filter(|library| !is_override(library));
        let strays: Vec<String> = strays.map(|library| library.path.display().to_string()).collect();
        if !strays.is_empty() {
            warnings.push(format!("{name} loaded from outside its build's folder: {}", strays.join(", ")));
        }
        for library in loaded.libraries.iter().filter(|library| is_override(library)) {
            let own = loaded.libraries.iter().find(|other| other.stem() == library.stem() && !is_override(other));
            warnings.extend(own.map(|own| {
                let (library, own) = (library.path.display(), own.path.display());
                format!("{name} loaded {own} beside its override {library}, which may therefore have no effect")
            }));
        }
        let same = arms[..index].iter().find(|(other, theirs)| {
            // Arms that differ only in a switch or a device are meant to share their files.
            let factors = arm.factors(other);
            let should_differ = factors.iter().any(|factor| matches!(factor, Factor::Build | Factor::Library(_)));
            let is_recorded = !loaded.libraries.is_empty();
            (should_differ || factors.is_empty()) && is_recorded && loaded.fingerprint() == theirs.fingerprint()
        });
        warnings.extend(same.map(|(other, _)| format!("{} and {name} loaded the same files", other.name)));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_one_library_are_the_same_files() {
        let root = tempfile::tempdir().unwrap();
        let build = |name: &str, contents: &str| {
            let folder = root.path().canonicalize().unwrap().join(name);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("libggml-cpu.so"), contents).unwrap();
            let loaded = Provenance::of([folder.join("libggml-cpu.so")]).within(&folder);
            (Setup { name: name.to_owned(), build: Some(folder), ..Setup::default() }, loaded)
        };
        let (stock, patched, copy) = (build("stock", "1"), build("patched", "2"), build("copy", "1"));
        let arms = [&stock, &patched, &copy].map(|(setup, loaded)| (setup, loaded));
        assert_eq!(warnings(&arms), ["stock and copy loaded the same files"]);

        let misled = patched.1.within(stock.0.build.as_ref().unwrap());
        assert!(warnings(&[(&stock.0, &misled)])[0].contains("outside its build's folder"));
    }
}
