mod catalogues;
mod edges;
mod grids;
mod ids;
mod input_bytes;
mod selectors;
mod variants;

use std::io::Write;

use anyhow::Result;
use tempfile::NamedTempFile;

use super::Case;

fn case(id: &str) -> Case {
    Case::parse(id).unwrap()
}

fn toml_file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(".toml").unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, part: &str) {
    let Err(error) = result else { panic!("accepted, where an error with `{part}` was due") };
    assert!(format!("{error:#}").contains(part), "`{error:#}` does not say `{part}`");
}
