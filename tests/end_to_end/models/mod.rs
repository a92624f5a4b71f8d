//! `compare-models`, against its built-in mock server and against faulty servers.

pub mod server;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::command::{Run, command, run};

crate::tests![
    every_example_plan_comes_to_a_labelled_verdict,
    two_builds_differ_on_long_prompts_and_flash_attention_is_named,
    the_one_variable_that_matters_is_named,
    each_kind_of_fault_has_its_verdict,
    a_baseline_that_does_not_repeat_itself_concludes_nothing,
    a_failed_server_costs_only_its_arm,
    ollama_says_what_it_cannot_give,
    a_cut_record_resumes_and_reports_offline,
    a_record_of_the_first_format_is_read,
    a_running_server_is_used_at_its_url,
    the_server_ends_with_the_command,
    mistakes_are_refused_before_any_server_starts,
    the_placement_is_told_or_said_to_be_unknown,
    arms_that_agree_on_the_cpu_prove_nothing_of_a_gpu,
    a_search_for_the_op_says_why_it_found_none,
    servers_inherit_only_what_is_safe_and_it_is_recorded,
    no_report_or_record_holds_a_secret_or_the_users_name,
    a_password_in_a_url_is_masked,
    no_output_replaces_an_input_or_the_record,
    secrets_in_a_record_of_the_first_release_are_masked,
];

/// So few positions give a wide interval of perplexity.
const SMALL: &str = "only = ['capital', 'weekdays', 'accents']\ntokens = 12\nrule.perplexity = 0.2\n\
                     scoring = { batches = 4, prefill = 4, decode = 4, context = 40, top = 32 }\n";
const STOCK: &str = "[[arm]]\nname = 'stock'\nserver = 'stock/llama-server'\n";

struct Folder(TempDir);

impl Folder {
    fn with_plan(text: &str) -> Self {
        let plan = Self(tempfile::tempdir().unwrap());
        std::fs::write(plan.file("plan.toml"), text).unwrap();
        ["m", "r"].iter().for_each(|model| std::fs::write(plan.file(model), "GGUF").unwrap());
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

    fn compare(&self, flags: &str) -> Run {
        self.run(&format!("compare-models plan.toml -m m {flags}"))
    }

    fn dry(&self, flags: &str) -> Run {
        self.run(&format!("compare-models plan.toml --dry-run {flags}"))
    }
}

/// An arm on the test server, named after its fault. `stock` and `sound` have none.
fn arm(fault: &str) -> String {
    let program = std::env::current_exe().unwrap();
    format!("[[arm]]\nname = '{fault}'\nserver = '{}'\nenv.{} = '{fault}'\n", program.display(), server::FAULT)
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
        ("all-keys", "eligible"),
    ] {
        let run = Run::of(command("compare-models --dry-run --tokens 4").arg(examples.join(format!("{name}.toml"))));
        says(&run.exits(0).out, &[&format!("Verdict: {verdict} (DRY RUN")]);
    }
}

fn two_builds_differ_on_long_prompts_and_flash_attention_is_named() {
    let plan = Folder::with_plan(&format!(
        "{SMALL}model = 'm'\nreference = 'r'\n{STOCK}[[arm]]\nserver = 'mine/llama-server'"
    ));
    let run = plan.dry("--output json").exits(0);
    let (report, cause) = (json(&run), json(&run)["causes"][0].to_string());
    let differs: Vec<_> = (0..3).map(|index| report["pairs"][0]["prompts"][index]["differs_from"].as_str()).collect();
    assert_eq!(differs, [None, None, Some("prefill")]);
    says(
        &cause,
        &[
            "the build is the only thing that was changed",
            "cause: flash attention",
            "audit --save run.capture -- llama-completion -m",
        ],
    );
    says(&cause, &["ggml-conform compare --cases run.capture --ggml"]);
    says(&report["caveats"].to_string(), &["dry run", "3 prompts", "does not mean better"]);
    assert!(report["arms"][1]["quality"][1]["kld"]["mean"].as_f64().unwrap() > 0.0);
    says(&plan.dry("--require identical").exits(0).out, &["must be identical"]);
    let strict =
        Folder::with_plan(&format!("{SMALL}{STOCK}[[arm]]\nserver = 'stock/llama-server'\nargs = ['-fa off']"));
    says(&strict.dry("--require identical").exits(1).out, &["eligible, but identical is required"]);
}

fn the_one_variable_that_matters_is_named() {
    let mine =
        "[[arm]]\nserver = 'stock/llama-server'\nargs = ['--mlock']\nenv = { LLAMA_ARG_FLASH_ATTN = 'off', X = 1 }";
    let out = Folder::with_plan(&format!("{SMALL}{STOCK}{mine}")).dry("--output json").exits(0).out;
    says(&out, &["LLAMA_ARG_FLASH_ATTN alone explains", "--mlock changes nothing", "X changes nothing", "[[arm]]"]);
}

fn each_kind_of_fault_has_its_verdict() {
    let stock = arm("stock");
    let faults = [
        ("sound", "identical", ""),
        ("damaged", "worse", "the reference sides with stock"),
        ("nan", "worse", "gave NaN"),
        ("drafts", "worse", "gave no probabilities"),
        ("loses-slot", "worse", "a restored slot"),
        ("needs-probabilities", "worse", "when no probabilities are asked for"),
    ];
    let arms: String = faults.iter().map(|(fault, ..)| arm(fault)).collect();
    let report = json(
        &Folder::with_plan(&format!("{SMALL}ablate = false\nreference = 'r'\n{stock}{arms}"))
            .compare("--output json")
            .exits(1),
    );
    for (index, (fault, verdict, reason)) in faults.into_iter().enumerate() {
        let judgement = &report["judgements"][index];
        assert_eq!(judgement["verdict"], verdict, "{fault}: {judgement}");
        says(&judgement["reasons"].to_string(), &[reason]);
    }
    says(&report["judgements"][1]["reasons"].to_string(), &["prefill KLD", "decode KLD"]);
    // Without a reference, KLD shows only a distance. Perplexity still shows a direction.
    let report =
        json(&Folder::with_plan(&format!("{SMALL}{stock}{}", arm("damaged"))).compare("--output json").exits(1));
    let reasons = report["judgements"][0]["reasons"].to_string();
    assert!(report["verdict"] == "worse" && reasons.contains("perplexity") && !reasons.contains("KLD"), "{reasons}");
    let allowed = format!("{SMALL}rule.allow_missing_probabilities = true\n{stock}{}", arm("drafts"));
    let drafted = Folder::with_plan(&allowed).compare("").exits(0).out;
    says(&drafted, &["Verdict: eligible", "drafts accepted", " 3 of 6 ", "only in which tokens come without"]);
    let idle = format!("{TINY}{stock}{}args = ['-md r']", arm("sound"));
    says(&Folder::with_plan(&idle).compare("").exits(1).out, &["Verdict: inconclusive", "sound drafted no token"]);
}

fn a_baseline_that_does_not_repeat_itself_concludes_nothing() {
    let out = Folder::with_plan(&format!("{SMALL}{}{}", arm("flaky"), arm("stock"))).compare("").exits(1).out;
    says(&out, &["Verdict: inconclusive", "flaky did not repeat itself"]);
}

fn a_failed_server_costs_only_its_arm() {
    let stock = arm("stock");
    let arms = ["dies", "malformed", "hangs", "refuses", "sound"].map(arm).concat();
    let out = Folder::with_plan(&format!("{SMALL}timeout_seconds = 10\n{stock}{arms}")).compare("").exits(1).out;
    says(&out, &["dies: worse", "exit status: 3", "the last words of the server"]);
    says(&out, &["malformed: worse", "answered nonsense", "hangs: worse", "no answer in 10 s"]);
    says(&out, &["refuses: inconclusive", "before it was ready", "sound: identical"]);
}

fn ollama_says_what_it_cannot_give() {
    let arms = "arm = [{ server = 'stock/ollama' }, { server = 'mine/ollama' }]";
    let out = Folder::with_plan(&format!("{SMALL}reference = 'r'\n{arms}")).dry("").exits(0).out;
    says(&out, &["Verdict: eligible", "neither KLD nor perplexity", "cause: flash attention", "probabilities ok"]);
}

fn a_cut_record_resumes_and_reports_offline() {
    let plan = Folder::with_plan(&format!("{SMALL}{STOCK}[[arm]]\nserver = 'mine/llama-server'"));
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
    plan.dry("--record r").refuses(&["not that of a record"]);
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

fn running_server() -> (Running, SocketAddr) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut server = command(&format!("--port {}", address.port()));
    let server = Running(server.env("GGML_CONFORM_MOCK_SERVER", "any").stderr(Stdio::null()).spawn().unwrap());
    eventually(|| TcpStream::connect(address).ok());
    (server, address)
}

fn a_running_server_is_used_at_its_url() {
    let (_server, address) = running_server();
    let plan = Folder::with_plan(&format!(
        "{SMALL}arm = [{{ url = 'http://{address}' }}, {{ server = 'http://{address}/v1/' }}]"
    ));
    let run = plan.run("compare-models plan.toml").exits(0);
    says(&run.out, &["Verdict: identical\n", "was not started here", "it is unknown whether"]);
    says(&run.err, &["recording to compare-models-"]);
    says(&plan.run("compare-models plan.toml").exits(0).err, &["-2.jsonl"]);
}

fn the_server_ends_with_the_command() {
    for (signal, code) in [("-INT", Some(130)), ("-KILL", None)].into_iter().filter(|_| cfg!(unix)) {
        let plan = Folder::with_plan(&format!("{SMALL}{}", arm("hangs")));
        let mut compare = plan.command("compare-models plan.toml -m m --record r.jsonl");
        let mut compare = Running(compare.env("TMPDIR", plan.0.path()).stderr(Stdio::null()).spawn().unwrap());
        let record = || std::fs::read_to_string(plan.file("r.jsonl")).unwrap_or_default();
        eventually(|| record().contains(r#"{"answer""#).then_some(()));
        let folder = plan.0.path().read_dir().unwrap().flatten().map(|entry| entry.path()).find(|path| path.is_dir());
        let log = std::fs::read_to_string(folder.as_ref().unwrap().join("server.log")).unwrap();
        let address = log.lines().last().unwrap().rsplit(' ').next().unwrap();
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
    let plan = Folder::with_plan("[rule]\nkdl = 1");
    plan.dry("").refuses(&["kdl", "kld"]);
    plan.run("compare-models --server nowhere -m plan.toml").refuses(&["found no llama-server", "nowhere"]);
    // A plan's paths start at its own folder, whatever lies in the working one.
    std::fs::create_dir(plan.file("plans")).unwrap();
    std::fs::write(plan.file("plans/other.toml"), "[[arm]]\nserver = './m'").unwrap();
    plan.run("compare-models plans/other.toml -m m").refuses(&["found no llama-server"]);
    plan.run("compare-models --server plan.toml").refuses(&["no model"]);
    plan.run("compare-models --server plan.toml -m plan.toml").refuses(&["not a GGUF file"]);
    plan.run("compare-models --dry-run --tokens 1 --text plan.toml").refuses(&["give a longer text"]);
    Folder::with_plan("version = 2\nnovelty = 1").dry("").refuses(&["needs a newer"]);
}

/// No scoring, checks or ablation.
const TINY: &str = "only = ['capital']\ntokens = 2\nscoring.batches = 0\nchecks = []\nablate = false\n";

fn the_placement_is_told_or_said_to_be_unknown() {
    let on_gpu = |name, layers| {
        let log = format!("offloaded {layers}/31 layers to GPU\\nCUDA0 model buffer size = 9.00 MiB");
        format!("{}env.{} = \"{log}\"\n", arm(name), server::LOAD_LOG)
    };
    let arms = [on_gpu("whole", 31), on_gpu("part", 3), arm("stock"), arm("quiet") + "args = ['--verbosity 3']"];
    let report = json(&Folder::with_plan(&format!("{TINY}{}", arms.concat())).compare("--output json").exits(1));
    let placements: Vec<_> = (0..4).map(|index| report["arms"][index]["loaded"]["placement"].clone()).collect();
    assert_eq!(placements, ["gpu", "split", "cpu", "unknown"]);
    let warnings = ["part ran partly on the CPU", "stock fell back to the CPU", "unknown whether quiet ran on a GPU"];
    says(&report["warnings"].to_string(), &warnings);
    let verdicts: Vec<_> = (0..3).map(|index| report["judgements"][index]["verdict"].clone()).collect();
    assert_eq!(verdicts, ["identical", "inconclusive", "identical"]);
}

fn arms_that_agree_on_the_cpu_prove_nothing_of_a_gpu() {
    let on = |device| {
        let arms = ["stock", "sound"].map(|name| format!("{}device = '{device}'\n", arm(name)));
        Folder::with_plan(&format!("{TINY}{}", arms.concat())).compare("")
    };
    says(
        &on("CUDA0").exits(1).out,
        &["Verdict: inconclusive", "stock fell back to the CPU, although it asks for CUDA0"],
    );
    says(&on("CPU").exits(0).out, &["Verdict: identical"]);
    let of_flags = json(&run("compare-models --dry-run --tokens 1 -b CPU --output json").exits(0));
    says(&of_flags["causes"][0]["command"].to_string(), &["-b CPU"]);
}

/// `scripts/models/check` has a search that finds its op, on a real server.
fn a_search_for_the_op_says_why_it_found_none() {
    let folder = Folder::with_plan(&format!("{TINY}{}{}", arm("stock"), arm("damaged")));
    let hint = "run the same compare-models command with --find-op";
    let first = folder.compare("");
    assert_eq!(first.out.contains(hint), cfg!(target_os = "linux"));
    let Run { out, err, code } = folder.compare("--find-op");
    says(&err, &["nothing is left to run in"]);
    let reason = if cfg!(target_os = "linux") { "computed no graph through a shared ggml" } else { "only on Linux" };
    says(&out, &[reason, "Verdict: "]);
    assert!(code != Some(0) || !cfg!(target_os = "linux"));
    // The plan, two models and one record.
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 4);

    // A search that cannot start is work that was not done.
    let (_server, address) = running_server();
    let arms = format!("[[arm]]\nurl = 'http://{address}'\n{}", arm("drafts"));
    let at_url = Folder::with_plan(&format!("{TINY}rule.allow_missing_probabilities = true\n{arms}"));
    at_url.compare("").exits(0);
    says(&at_url.compare("--find-op").exits(2).out, &["no op was searched for"]);

    let flags = Folder::with_plan(&format!("{SMALL}{STOCK}[[arm]]\nserver = 'stock/llama-server'\nargs = ['-fa off']"));
    assert!(!flags.dry("").exits(0).out.contains(hint));
    says(&flags.dry("--find-op").exits(0).out, &["no op was searched for"]);
}

fn servers_inherit_only_what_is_safe_and_it_is_recorded() {
    let withheld = "LLAMA_ARG_LOG_FILE LLAMA_ARG_API_KEY_FILE LLAMA_ARG_DOCKER_REPO LLAMA_ARG_OF_NEXT_YEAR \
                    LLAMA_API_KEY OLLAMA_AUTH HF_TOKEN AIP_MODE XDG_CONFIG_HOME";
    let folder = Folder::with_plan(&format!("{TINY}{}env.LLAMA_ARG_MMPROJ = 'planned'", arm("refuses")));
    let compare = |fusion| {
        let mut compare = folder.command("compare-models plan.toml -m m --record r.jsonl");
        compare.envs(withheld.split(' ').chain(["LLAMA_ARG_MMPROJ"]).map(|name| (name, "from-the-shell")));
        Run::of(compare.env("LLAMA_ARG_N_GPU_LAYERS", "7").env("GGML_CPU_DISABLE_FUSION", fusion))
    };
    let Run { out, err, .. } = compare("1").exits(1);
    assert!(!out.contains("from-the-shell"), "{out}");
    says(&out, &["got LLAMA_ARG_N_GPU_LAYERS=7", "got LLAMA_ARG_MMPROJ=planned", "GGML_CPU_DISABLE_FUSION=1"]);
    says(&err, &["the servers do not inherit", "LLAMA_ARG_LOG_FILE"]);
    compare("0").refuses(&["inherited variables"]);
}

/// Every layout of the record `r.jsonl`, as the user `ann` sees it whose home is `home`.
fn all_reports(folder: &Folder, home: &Path) -> String {
    let report = |layout| {
        let mut report = folder.command(&format!("report r.jsonl -v --output {layout}"));
        let Run { code, out, err } = Run::of(report.env("HOME", home).env("USER", "ann"));
        assert!(matches!(code, Some(0 | 1)), "{err}");
        out + &err
    };
    ["console", "markdown", "csv", "json"].map(report).concat()
}

fn no_report_or_record_holds_a_secret_or_the_users_name() {
    if !cfg!(unix) {
        return;
    }
    let secrets = "env.HF_TOKEN = 'hush-1'\nenv.https_proxy = 'http://me:hush-2@127.0.0.1:1'\n\
                   args = ['--hf-token hush-3', '--my-api-key=hush-4', '--lora', 'HOME/lora']\n";
    let folder = Folder::with_plan("");
    let home = folder.0.path().canonicalize().unwrap().join("ann");
    std::fs::create_dir_all(home.join("bin")).unwrap();
    let (program, copy) = (std::env::current_exe().unwrap(), home.join("bin/llama-server"));
    std::fs::copy(&program, &copy).unwrap();
    std::fs::rename(folder.file("m"), home.join("m")).unwrap();
    let unnamed = arm("stock").replace("name = 'stock'\n", "");
    let plan = format!("{SMALL}{unnamed}{}{secrets}{}{secrets}", arm("damaged"), arm("refuses"));
    let plan = plan.replace(program.to_str().unwrap(), "~/bin/llama-server").replace("HOME", home.to_str().unwrap());
    std::fs::write(folder.file("plan.toml"), plan).unwrap();
    let compare = || {
        let mut compare = folder.command("compare-models plan.toml -m ann/m --record r.jsonl");
        Run::of(compare.env("HOME", &home).env("USER", "ann"))
    };
    compare().exits(1);

    // The ablation starts its servers after the resumption, so it needs the real paths.
    let record = || std::fs::read_to_string(folder.file("r.jsonl")).unwrap();
    let whole = record();
    std::fs::write(folder.file("r.jsonl"), &whole[..whole.find("(ablation of").unwrap()]).unwrap();
    let resumed = compare().exits(1);
    says(&resumed.out, &["TEST_SERVER_FAULT alone explains", "got HF_TOKEN=***", "--hf-token *** --my-api-key=***"]);
    let hash: String = Sha256::digest("GGUF").iter().map(|byte| format!("{byte:02x}")).collect();
    says(&record(), &[&format!(r#""~/m":"{hash}""#), r#""path":"~/bin/llama-server","sha256":""#]);
    let all = record() + &resumed.out + &all_reports(&folder, &home);
    for leak in ["hush", "/ann/", "\"ann\""] {
        assert_eq!(all.lines().find(|line| line.contains(leak)), None);
    }

    std::fs::write(&copy, "rebuilt").unwrap();
    compare().refuses(&["~/bin/llama-server has changed"]);
}

fn a_password_in_a_url_is_masked() {
    let (_server, address) = running_server();
    let arms = format!("arm = [{{ url = 'http://me:hush@{address}' }}, {{ url = 'http://{address}/none?key=hush' }}]");
    let folder = Folder::with_plan(&format!("{TINY}{arms}"));
    let Run { out, err, .. } = folder.compare("--record r.jsonl").exits(1);
    says(&out, &[&format!("{address}: http://***@{address}"), "/none?***"]);
    let all = std::fs::read_to_string(folder.file("r.jsonl")).unwrap() + &out + &err;
    assert_eq!(all.lines().find(|line| line.contains("hush")), None);
}

fn secrets_in_a_record_of_the_first_release_are_masked() {
    let old = include_str!("../../fixtures/compare-models-1.jsonl")
        .replace("/opt/", "/home/ann/")
        .replace(r#"{"GGML_CONFORM_STAND_IN":"dies"}"#, r#"{"HF_TOKEN":"hush-1"}"#)
        .replace("stand-in 13162", "bad token hush-1")
        .replace(r#""setup":{"build":"/home/ann/mine/llama-server","#, r#""url":"http://mine","setup":{"#)
        .replace("mine", "me:hush-2@host");
    let (header, entries) = old.split_once('\n').unwrap();
    let mut header: Value = serde_json::from_str(header).unwrap();
    let hash = Sha256::digest(header["sealed"].to_string());
    header["sha256"] = hash.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    let folder = Folder::with_plan("");
    std::fs::write(folder.file("r.jsonl"), format!("{header}\n{entries}")).unwrap();
    let all = all_reports(&folder, Path::new("/home/ann"));
    says(&all, &["***@host: eligible", "bad token ***", "cause: flash attention"]);
    for leak in ["hush"].into_iter().chain(cfg!(unix).then_some("/ann/")) {
        assert_eq!(all.lines().find(|line| line.contains(leak)), None);
    }
}

fn no_output_replaces_an_input_or_the_record() {
    let prompt = "[[prompt]]\nname = 'own'\nfile = 'prompt.txt'\n";
    let folder = Folder::with_plan(&format!("{TINY}scoring.file = 'text.txt'\n{prompt}{}model = 'r'", arm("stock")));
    // An empty file would pass for a new record.
    std::fs::write(folder.file("text.txt"), "").unwrap();
    std::fs::write(folder.file("prompt.txt"), "a").unwrap();
    std::fs::hard_link(folder.file("r"), folder.file("link")).unwrap();
    for input in ["plan.toml", "text.txt", "prompt.txt", "link"] {
        let before = std::fs::read(folder.file(input)).unwrap();
        for flag in ["--record", "--output-file"] {
            folder.compare(&format!("{flag} {input}")).refuses(&["would replace the input"]);
        }
        assert_eq!(std::fs::read(folder.file(input)).unwrap(), before);
    }
    folder.compare("--record new.jsonl --output-file ./new.jsonl").refuses(&["would replace the input new.jsonl"]);
}
