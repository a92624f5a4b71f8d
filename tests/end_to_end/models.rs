//! `compare-models`, against its built-in stand-in server.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::command::{Run, command, run};

crate::tests![
    every_example_plan_comes_to_a_labelled_verdict,
    two_builds_differ_on_long_prompts_and_flash_attention_is_named,
    the_one_variable_that_matters_is_named,
    each_kind_of_fault_has_its_verdict,
    a_baseline_that_does_not_repeat_itself_concludes_nothing,
    a_lost_server_costs_only_its_arm,
    ollama_says_what_it_cannot_give,
    a_cut_record_resumes_and_reports_offline,
    a_record_of_the_first_format_is_read,
    a_running_server_is_used_at_its_url,
    the_server_ends_with_the_command,
    mistakes_are_refused_before_any_server_starts,
];

/// So few positions give a wide interval of perplexity.
const SMALL: &str = "only = ['capital', 'weekdays', 'accents']\ntokens = 12\nrule.perplexity = 0.2\n\
                     scoring = { batches = 4, prefill = 4, decode = 4, context = 40, top = 32 }\n";
const STOCK: &str = "[[arm]]\nname = 'stock'\nserver = 'stock/llama-server'\n";

struct Plan(TempDir);

impl Plan {
    fn new(text: &str) -> Self {
        let plan = Self(tempfile::tempdir().unwrap());
        std::fs::write(plan.file("plan.toml"), text).unwrap();
        plan
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, flags: &str) -> Command {
        let mut command = command(flags);
        command.current_dir(self.0.path());
        command
    }

    fn run(&self, flags: &str) -> Run {
        Run::of(&mut self.command(flags))
    }

    fn dry(&self, flags: &str) -> Run {
        self.run(&format!("compare-models plan.toml --dry-run {flags}"))
    }
}

/// An arm of stock's build that behaves so.
fn arm(behaviour: &str) -> String {
    format!("[[arm]]\nname = '{behaviour}'\nserver = 'stock/llama-server'\nenv.GGML_CONFORM_STAND_IN = '{behaviour}'\n")
}

#[track_caller]
fn says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

fn json(run: &Run) -> Value {
    serde_json::from_str(&run.out).unwrap()
}

#[track_caller]
fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "it did not happen");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Ends with the test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn every_example_plan_comes_to_a_labelled_verdict() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("cases/models/examples");
    for (name, verdict) in [
        ("new-build", "eligible"),
        ("legacy-switch", "identical"),
        ("speculative", "identical"),
        ("long-context", "eligible"),
    ] {
        let run = Run::of(command("compare-models --dry-run --tokens 4").arg(examples.join(format!("{name}.toml"))));
        says(&run.exits(0).out, &[&format!("Verdict: {verdict} (DRY RUN")]);
    }
}

fn two_builds_differ_on_long_prompts_and_flash_attention_is_named() {
    let plan = Plan::new(&format!("{SMALL}model = 'm'\nreference = 'r'\n{STOCK}[[arm]]\nserver = 'mine/llama-server'"));
    let run = plan.dry("--output json").exits(0);
    let (report, cause) = (json(&run), json(&run)["causes"][0].to_string());
    let differs: Vec<_> = (0..3).map(|index| report["pairs"][0]["prompts"][index]["differs_from"].as_str()).collect();
    assert_eq!(differs, [None, None, Some("prefill")]);
    says(&cause, &["the build alone explains", "cause: flash attention", "ggml-conform compare --model", "--ggml"]);
    says(&report["caveats"].to_string(), &["dry run", "3 prompts", "does not mean better"]);
    assert!(report["arms"][1]["quality"][1]["kld"]["mean"].as_f64().unwrap() > 0.0);
    says(&plan.dry("--require identical").exits(0).out, &["must be identical"]);
    let strict = Plan::new(&format!("{SMALL}{STOCK}[[arm]]\nserver = 'stock/llama-server'\nargs = ['-fa off']"));
    says(&strict.dry("--require identical").exits(1).out, &["eligible, but identical is required"]);
}

fn the_one_variable_that_matters_is_named() {
    let mine =
        "[[arm]]\nserver = 'stock/llama-server'\nargs = ['--mlock']\nenv = { LLAMA_ARG_FLASH_ATTN = 'off', X = 1 }";
    let out = Plan::new(&format!("{SMALL}{STOCK}{mine}")).dry("").exits(0).out;
    says(&out, &["LLAMA_ARG_FLASH_ATTN alone explains", "--mlock changes nothing", "X changes nothing", "[[arm]]"]);
}

fn each_kind_of_fault_has_its_verdict() {
    let faults = [
        ("sound", "identical", ""),
        ("damaged", "worse", "the reference sides with stock"),
        ("nan", "worse", "gave NaN"),
        ("drafts", "worse", "gave no probabilities"),
        ("forgets", "worse", "a restored slot"),
        ("observed", "worse", "when no probabilities are asked for"),
    ];
    let arms: String = faults.iter().map(|(behaviour, ..)| arm(behaviour)).collect();
    let report = json(
        &Plan::new(&format!("{SMALL}ablate = false\nreference = 'r'\n{STOCK}{arms}")).dry("--output json").exits(1),
    );
    for (index, (behaviour, verdict, reason)) in faults.into_iter().enumerate() {
        let judgement = &report["judgements"][index];
        assert_eq!(judgement["verdict"], verdict, "{behaviour}: {judgement}");
        says(&judgement["reasons"].to_string(), &[reason]);
    }
    says(&report["judgements"][1]["reasons"].to_string(), &["prefill KLD", "decode KLD"]);
    // Without a reference, KLD shows only a distance. Perplexity still shows a direction.
    let report = json(&Plan::new(&format!("{SMALL}{STOCK}{}", arm("damaged"))).dry("--output json").exits(1));
    let reasons = report["judgements"][0]["reasons"].to_string();
    assert!(report["verdict"] == "worse" && reasons.contains("perplexity") && !reasons.contains("KLD"), "{reasons}");
    let allowed = format!("{SMALL}rule.allow_missing_probabilities = true\n{STOCK}{}", arm("drafts"));
    says(&Plan::new(&allowed).dry("").exits(0).out, &["Verdict: eligible"]);
}

fn a_baseline_that_does_not_repeat_itself_concludes_nothing() {
    let out = Plan::new(&format!("{SMALL}{}{STOCK}", arm("flaky"))).dry("").exits(1).out;
    says(&out, &["Verdict: inconclusive", "flaky did not repeat itself"]);
}

fn a_lost_server_costs_only_its_arm() {
    let arms = ["dies", "babbles", "hangs", "unheard-of", "sound"].map(arm).concat();
    let out = Plan::new(&format!("{SMALL}timeout_seconds = 10\n{STOCK}{arms}")).dry("").exits(1).out;
    says(&out, &["dies: worse", "exit status: 3", "the stand-in dies, as it was told to"]);
    says(&out, &["babbles: worse", "answered nonsense", "hangs: worse", "no answer in 10 s"]);
    says(&out, &["unheard-of: inconclusive", "before it was ready", "sound: identical"]);
}

fn ollama_says_what_it_cannot_give() {
    let arms = "arm = [{ server = 'stock/ollama' }, { server = 'mine/ollama' }]";
    let out = Plan::new(&format!("{SMALL}reference = 'r'\n{arms}")).dry("").exits(0).out;
    says(&out, &["Verdict: eligible", "neither KLD nor perplexity", "cause: flash attention", "probabilities ok"]);
}

fn a_cut_record_resumes_and_reports_offline() {
    let plan = Plan::new(&format!("{SMALL}{STOCK}[[arm]]\nserver = 'mine/llama-server'"));
    let whole = plan.dry("--record r.jsonl --output csv").exits(0).out;
    let shown = plan.dry("--record r.jsonl").exits(0);
    assert!(!shown.err.contains("starting"), "{}", shown.err);
    assert_eq!(plan.run("report r.jsonl").exits(0).out, shown.out);

    let text = std::fs::read_to_string(plan.file("r.jsonl")).unwrap();
    let cut = &text[..text.find(r#"["mine",{"batch""#).unwrap() + 30];
    std::fs::write(plan.file("r.jsonl"), cut).unwrap();
    says(&plan.run("report r.jsonl").exits(1).out, &["Verdict: inconclusive", "has not finished"]);
    let resumed = plan.dry("--record r.jsonl --output csv").exits(0);
    assert!(resumed.out == whole && !resumed.err.contains("starting stock\n"), "{}", resumed.err);
    assert!(std::fs::read_to_string(plan.file("r.jsonl")).unwrap().starts_with(cut));
    assert_eq!(plan.run("report r.jsonl --output csv").exits(0).out, whole);

    plan.dry("--record r.jsonl --tokens 5").refuses(&["another plan"]);
    plan.dry("--record plan.toml").refuses(&["not that of a record"]);
    for (old, new, message) in [
        (r#""kld":0.02"#, r#""kld":0.2"#, "edited after the run began"),
        (r#""format":1"#, r#""format":2"#, "upgrade"),
        (r#"{"answer""#, r#"{"ans"#, "is damaged"),
    ] {
        std::fs::write(plan.file("r.jsonl"), text.replacen(old, new, 1)).unwrap();
        plan.run("report r.jsonl").refuses(&[message]);
    }
}

fn a_record_of_the_first_format_is_read() {
    let record = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/compare-models-1.jsonl");
    let out = Run::of(command("report").arg(record)).exits(1).out;
    says(&out, &["mine: eligible", "cause: flash attention", "dies: worse", "Teacher-forced"]);
}

fn a_running_server_is_used_at_its_url() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut server = command(&format!("--port {}", address.port()));
    let _server = Running(server.env("GGML_CONFORM_STAND_IN", "sound").stderr(Stdio::null()).spawn().unwrap());
    eventually(|| TcpStream::connect(address).ok());
    let plan =
        Plan::new(&format!("{SMALL}arm = [{{ url = 'http://{address}' }}, {{ server = 'http://{address}/v1/' }}]"));
    let run = plan.run("compare-models plan.toml").exits(0);
    says(&run.out, &["Verdict: identical\n", "was not started here"]);
    says(&run.err, &["recording to compare-models-"]);
    says(&plan.run("compare-models plan.toml").exits(0).err, &["-2.jsonl"]);
}

fn the_server_ends_with_the_command() {
    for (signal, code) in [("-INT", Some(130)), ("-KILL", None)].into_iter().filter(|_| cfg!(unix)) {
        let plan = Plan::new(&format!("{SMALL}{}", arm("hangs")));
        let mut compare = plan.command("compare-models plan.toml --dry-run --record r.jsonl");
        let mut compare = Running(compare.env("TMPDIR", plan.0.path()).stderr(Stdio::null()).spawn().unwrap());
        let record = || std::fs::read_to_string(plan.file("r.jsonl")).unwrap_or_default();
        eventually(|| record().contains(r#"{"answer""#).then_some(()));
        let folder = plan.0.path().read_dir().unwrap().flatten().map(|entry| entry.path()).find(|path| path.is_dir());
        let log = std::fs::read_to_string(folder.as_ref().unwrap().join("server.log")).unwrap();
        let address = log.lines().next().unwrap().rsplit(' ').next().unwrap();
        assert!(address.starts_with("127.0.0.1:"), "{log}");
        let connection = TcpStream::connect(address).unwrap();

        Command::new("sh").args(["-c", &format!("kill {signal} {}", compare.0.id())]).status().unwrap();
        assert_eq!(compare.0.wait().unwrap().code(), code);
        connection.set_nonblocking(true).unwrap();
        let is_open =
            |peeked: std::io::Result<usize>| peeked.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
        eventually(|| (!is_open(connection.peek(&mut [0])) && !folder.as_ref().unwrap().exists()).then_some(()));
        assert!(!record().contains(r#"{"lost""#));
    }
}

fn mistakes_are_refused_before_any_server_starts() {
    run("compare-models").refuses(&["no arm", "--server"]);
    let plan = Plan::new("[rule]\nkdl = 1");
    plan.dry("").refuses(&["kdl", "kld"]);
    plan.run("compare-models --server nowhere -m plan.toml").refuses(&["found no llama-server", "nowhere"]);
    plan.run("compare-models --server plan.toml").refuses(&["no model"]);
    plan.run("compare-models --server plan.toml -m plan.toml").refuses(&["not a GGUF file"]);
    plan.run("compare-models --dry-run --tokens 1 --text plan.toml").refuses(&["give a longer text"]);
    Plan::new("version = 2\nnovelty = 1").dry("").refuses(&["needs a newer"]);
}
