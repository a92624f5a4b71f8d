//! With `--baseline`, bits that passed before need no new reference.

use std::collections::BTreeMap;

use super::{Folder, ONE_ARM};
use crate::command::{Row, Run};
use crate::planted::faulty;

crate::tests![the_same_bits_give_the_same_rows_without_a_reference, any_other_ground_for_a_pass_is_judged_again];

pub const BUILD_TESTS: crate::Tests =
    &[("results::earlier_passes::the_same_bits_hide_no_stray_write", the_same_bits_hide_no_stray_write)];

const CASES: &str = "-o SQR(type=f32,ne=[7,3,1,1]),MUL_MAT(type_a=q4_0,m=16,n=3,k=256)";

fn spared(run: &Run) -> usize {
    let line = run.err.lines().find(|line| line.ends_with("needed no new reference"));
    line.map_or(0, |line| line.split(' ').next().unwrap().parse().unwrap())
}

fn the_same_bits_give_the_same_rows_without_a_reference() {
    let own_cells = |rows: Vec<Row>| -> Vec<BTreeMap<_, _>> {
        let is_own = |name: &str| !name.starts_with("baseline_") && !["change", "run"].contains(&name);
        rows.into_iter().map(|row| row.into_iter().filter(|(name, _)| is_own(name)).collect()).collect()
    };
    let folder = Folder::new();
    let fresh = folder.run(&format!("-b CPU {CASES} -v --output csv")).exits(0);
    assert_eq!(spared(&fresh), 0);
    for file in ["old.csv", "old.json"] {
        folder.run(&format!("-b CPU {CASES} --output-file {file}")).exits(0);
        let again = folder.run(&format!("-b CPU {CASES} -v --baseline {file} --output csv")).exits(0);
        assert_eq!((spared(&again), own_cells(again.rows())), (2, own_cells(fresh.rows())));
    }
    assert_eq!(spared(&folder.run(&format!("{ONE_ARM} {CASES} -v --baseline old.csv")).exits(0)), 2);
}

fn any_other_ground_for_a_pass_is_judged_again() {
    let folder = Folder::new();
    folder.run(&format!("{ONE_ARM} {CASES} --output-file old.csv")).exits(0);
    let with = |flags: &str| folder.run(&format!("{ONE_ARM} {CASES} -v --baseline old.csv {flags}"));
    assert_eq!(spared(&with("--seed 1").exits(0)), 0);
    folder.write("profile.toml", include_str!("../../../references/profiles/generic.toml"));
    assert_eq!(spared(&with("--profile profile.toml").exits(0)), 0);

    let mut rows = folder.rows("old.csv");
    rows[0].insert("budget_used".to_owned(), "0.987".to_owned());
    folder.save("old.csv", rows);
    assert_eq!(spared(&with("").exits(0)), 1);

    let norm = format!("{ONE_ARM} -o RMS_NORM(ne=[1100,5,1,1]) -v");
    folder.run(&format!("{norm} --output-file sound.csv")).exits(0);
    let planted = format!("{norm} --plant square-1025-skipped");
    folder.run(&format!("{planted} --baseline sound.csv --output-file wrong.csv")).exits(1);
    // A failure that was edited into a pass is still one.
    let mut rows = folder.rows("wrong.csv");
    rows[0].insert("verdict".to_owned(), "pass".to_owned());
    folder.save("wrong.csv", rows);
    folder.run(&format!("{planted} --baseline wrong.csv")).exits(1);
}

fn the_same_bits_hide_no_stray_write() {
    let folder = Folder::new();
    let under =
        |fault, flags| Run::of(faulty(fault, &format!("-o SQR(ne=[7,3,1,1]) -v {flags}")).current_dir(&folder.0));
    let sound = under("none", "").exits(0);
    folder.write("old.csv", &sound.out);
    assert_eq!(spared(&under("none", "--baseline old.csv").exits(0)), 1);
    assert_eq!(under("change-input", "--baseline old.csv").exits(1).column("output_hash"), sound.column("output_hash"));
}
