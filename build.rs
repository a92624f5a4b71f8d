fn main() {
    // `include_dir!` does not notice files that are added to an embedded folder.
    for folder in ["cases", "references/profiles", "references/known"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
