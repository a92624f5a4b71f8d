//! `--output-file` and `--resume` under kills, full disks and closed pipes.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use super::{Folder, ONE_ARM, assert_holds};
use crate::command::Run;
use crate::planted::wait_until;

crate::tests![
    a_killed_run_resumes_without_losing_or_repeating_a_row,
    resuming_runs_again_what_lacked_memory,
    resuming_under_other_rules_is_refused,
    an_output_never_replaces_an_input,
    results_of_any_size_are_read_back,
    an_interrupted_run_leaves_the_old_file,
    a_full_disk_leaves_the_old_file,
    a_closed_pipe_ends_the_run_quietly,
    a_path_that_cannot_be_written_is_refused_before_the_run,
];

/// Their lines overfill a pipe.
const MANY: usize = 1200;

/// A run to `a.csv` that has some rows, and cannot end while its output stays unread.
fn stalled(folder: &Folder, flags: &str) -> Child {
    folder.write("a.csv", "good");
    let mut command = folder.command(&format!("{flags} -v --output-file a.csv"));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let has_rows = |journal: String| (journal.lines().count() > 20).then_some(());
    wait_until("no row is written", || has_rows(fs::read_to_string(folder.path("a.csv.partial")).ok()?));
    child
}

fn a_killed_run_resumes_without_losing_or_repeating_a_row() {
    let folder = Folder::new();
    let flags = folder.tiny_cases(MANY);
    let mut child = stalled(&folder, &flags);
    let resume = format!("{flags} --output-file a.csv --resume");
    folder.run(&resume).refuses(&["another run is writing"]);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(folder.read("a.csv"), "good");
    folder.run(&format!("{resume} --seed 1")).refuses(&["from another run", "the seed"]);

    // A mark shows that the first row is not run again, and the last is torn as by a power cut.
    let mark = |csv: &str| csv.replacen(",pass,", ",inconclusive,", 1);
    let journal = mark(&folder.read("a.csv.partial"));
    folder.write("a.csv.partial", &journal[..journal.len() - 9]);
    assert_holds(&folder.run(&resume).exits(0).err, &["resuming after"]);
    assert!(folder.read("a.csv") == mark(&folder.run(&format!("{flags} --output csv")).exits(0).out));
    assert_eq!(folder.files(), ["a.csv", "cases.txt"]);
}

fn resuming_runs_again_what_lacked_memory() {
    let folder = Folder::new();
    let flags = format!("{ONE_ARM} -o SQR(ne=[1,1,1,1]),SQR(ne=[512,512,1,1]),SQR(ne=[2,1,1,1])");
    let starved = folder.run(&format!("{flags} --max-memory 1MiB --output csv")).exits(2);
    // The marks show which rows are not run again.
    folder.write("a.csv.partial", starved.out.replace(",pass,", ",range,"));
    folder.run(&format!("{flags} --output-file a.csv --resume")).exits(0).says(&["resuming after 2 of 3 cases"]);
    let verdicts: Vec<_> = folder.rows("a.csv").into_iter().map(|row| row["verdict"].clone()).collect();
    assert_eq!(verdicts, ["range", "pass", "range"]);
}

fn resuming_under_other_rules_is_refused() {
    let folder = Folder::new();
    let files = [
        ("profile.toml", include_str!("../../../references/profiles/cpu.toml")),
        ("variants.toml", "[[variant]]\nname = 'mine'\nenv = { MY_SWITCH = '1' }\n"),
        (
            "known.toml",
            "[[finding]]\nname = 'mine'\nbackend = 'CPU'\nsummary = 's'\ncause = 'c'\nseen_on = ['x']\n\
          example = 'SQR()'\ncases = [{ ops = ['SQR'] }]\nmessage = 'm'\n",
        ),
    ];
    files.iter().for_each(|(name, text)| folder.write(name, text));
    let flags = "-b CPU -o SQR() --variant mine --profile profile.toml --variant-file variants.toml --known known.toml";
    folder.write("a.csv.partial", folder.run(&format!("{flags} --output csv")).exits(0).out);
    let resume = format!("{flags} --output-file a.csv --resume");
    for ((name, text), (old, new)) in files.into_iter().zip([("4096", "2048"), ("'1'", "'2'"), ("'m'", "'n'")]) {
        folder.write(name, text.replacen(old, new, 1));
        folder.run(&resume).refuses(&["from another run", "the profile, the variants or the known findings"]);
        folder.write(name, text);
    }
    Run::of(folder.command(&resume).env("GGML_CPU_DISABLE_FUSION", "1")).refuses(&["its GGML_ variables"]);
    folder.run(&resume).exits(0).says(&["resuming after 1 of 1"]);
}

fn an_output_never_replaces_an_input() {
    let folder = Folder::new();
    let flags = folder.tiny_cases(2);
    folder.run(&format!("{flags} --output-file a.csv")).exits(0);
    folder.write("plan.toml", "cases = 'cases.txt'\n[[arm]]\n[[arm]]");
    folder.write("variants.toml", "");
    folder.write("libggml-cpu.so", "code");
    ["b.csv.partial", "c.csv.new"].iter().for_each(|name| folder.write(name, folder.read("a.csv")));
    std::os::unix::fs::symlink("a.csv", folder.path("soft.csv")).unwrap();
    fs::hard_link(folder.path("a.csv"), folder.path("hard.csv")).unwrap();
    let contents = || folder.files().into_iter().map(|name| (folder.read(&name), name)).collect::<Vec<_>>();
    let before = contents();
    for command in [
        &format!("{flags} --output-file ./cases.txt"),
        &format!("{flags} --baseline a.csv --output-file soft.csv"),
        &format!("{flags} --baseline b.csv.partial --output-file b.csv"),
        "report c.csv.new --output-file c.csv",
        "report a.csv --output-file hard.csv",
        "report soft.csv --output-file a.csv",
        "compare --results a.csv --results a.csv --output-file a.csv",
        "compare plan.toml --output-file plan.toml",
        "perf plan.toml --output-file cases.txt",
        "inspect --variant-file variants.toml --output-file variants.toml",
    ] {
        folder.run(command).refuses(&["would replace the input"]);
    }
    folder.run(&format!("{flags} --output-file libggml-cpu.so")).refuses(&["is a library"]);
    assert_eq!(contents(), before);
}

/// Other files are refused above 256 MiB. Spaces stand in for the rows, which would take a minute.
fn results_of_any_size_are_read_back() {
    let folder = Folder::new();
    let json = folder.run(&format!("{} --output json", folder.tiny_cases(1))).exits(0).out;
    folder.write("a.json", json.clone() + &" ".repeat(257 << 20));
    assert_eq!(folder.run("report a.json --output json").exits(0).out, json);
}

fn an_interrupted_run_leaves_the_old_file() {
    let folder = Folder::new();
    let child = stalled(&folder, &folder.tiny_cases(MANY));
    Run::of(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())])).exits(0);
    assert_holds(&Run::from(child.wait_with_output().unwrap()).exits(130).err, &["--resume goes on"]);
    assert_eq!(folder.read("a.csv"), "good");
    assert_eq!(folder.files(), ["a.csv", "a.csv.partial", "cases.txt"]);
}

fn a_full_disk_leaves_the_old_file() {
    let folder = Folder::new();
    let flags = folder.tiny_cases(40);
    folder.run(&format!("{flags} --output-file a.csv")).exits(0);
    folder.write("a.html", "good");
    // To a program, a limit on the size of files is a disk that fills in the middle of a write.
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 2; exec \"$0\" report a.csv --output-file a.html"]);
    let run = Run::of(limited.arg(env!("CARGO_BIN_EXE_ggml-conform")).current_dir(folder.path(""))).exits(2);
    assert_holds(&run.err, &["cannot write a.html"]);
    assert_eq!(folder.read("a.html"), "good");
    assert_eq!(folder.files(), ["a.csv", "a.html", "cases.txt"]);

    if let Ok(full) = File::options().write(true).open("/dev/full") {
        let run = Run::of(folder.command(&format!("{flags} --output csv")).stdout(full.try_clone().unwrap())).exits(2);
        assert_holds(&run.err, &["cannot write the results", "No space left"]);
        let unlogged = Run::of(folder.command(&format!("{flags} --output csv")).stderr(full)).exits(0);
        assert_eq!(unlogged.out, folder.read("a.csv"));
    }
}

fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::new();
    let flags = folder.tiny_cases(3);
    folder.run(&format!("{flags} --output-file a.csv")).exits(0);
    for flags in [&flags, &format!("{flags} --list"), "report a.csv --output html"] {
        let writer = std::io::pipe().unwrap().1;
        let run = Run::of(folder.command(flags).stdout(writer)).exits(141);
        assert!(!run.err.contains("error") && !run.err.contains("panicked"), "{}", run.err);
    }
}

fn a_path_that_cannot_be_written_is_refused_before_the_run() {
    let folder = Folder::new();
    folder.run("--output-file no/such/a.csv").refuses(&["cannot write no/such/a.csv"]);
    folder.run("--output-file .").refuses(&["cannot write ."]);
    folder.run("--resume").refuses(&["--output-file"]);
    assert!(folder.files().is_empty());
}
