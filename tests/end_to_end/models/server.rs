//! This test program as a `llama-server`: the mock server of `--dry-run`, with a fault on top.

#[path = "../../../src/commands/compare_models/server/mock/mod.rs"]
#[expect(dead_code, reason = "the variable that starts it is the binary's")]
mod mock;

use serde_json::{Value, json};

/// Makes this program the server, and names its fault.
pub const FAULT: &str = "TEST_SERVER_FAULT";
/// What the server logs of its model, at verbosity 4 only, as current llama.cpp does.
pub const LOAD_LOG: &str = "TEST_SERVER_LOAD_LOG";
/// Servers that fail do so after so many answers.
const GOOD_ANSWERS: usize = 1;

/// Does not return if this process was started as the server.
pub fn serve_if_asked() {
    let Ok(fault) = std::env::var(FAULT) else { return };
    if mock::setting(&["--verbosity"], "LLAMA_ARG_LOG_VERBOSITY").as_deref() == Some("4") {
        eprintln!("{}", std::env::var(LOAD_LOG).unwrap_or("CPU_Mapped model buffer size = 1.00 MiB".into()));
    }
    let mut server = mock::MockServer::new(String::new());
    match fault.as_str() {
        "damaged" => server.noise.push(("damage".to_owned(), 8.0)),
        "flaky" => server.noise.push((std::process::id().to_string(), 0.3)),
        "refuses" => {
            let is_listed = |name: &str| ["LLAMA", "HF_", "AIP_", "XDG_CONFIG"].iter().any(|part| name.contains(part));
            let variables = std::env::vars().filter(|(name, _)| is_listed(name));
            variables.for_each(|(name, value)| eprintln!("got {name}={value}"));
            eprintln!("got {}", std::env::args().skip(1).collect::<Vec<_>>().join(" "));
            std::process::exit(1);
        }
        _ => {}
    }
    let mut answers = 0;
    let Err(error) = mock::serve(|path, body| {
        answers += usize::from(path == "/completion");
        let is_late = path == "/completion" && answers > GOOD_ANSWERS;
        match fault.as_str() {
            "dies" if is_late => {
                eprintln!("the last words of the server");
                std::process::exit(3);
            }
            "hangs" if is_late => loop {
                std::thread::park();
            },
            "malformed" if is_late => Some(json!({"content": 7})),
            "loses-slot" => server.answer(&path.replace("restore", "erase"), body),
            _ if path == "/completion" => server.answer(path, body).map(|answer| corrupt(answer, &fault, body)),
            _ => server.answer(path, body),
        }
    });
    panic!("{error:#}");
}

fn corrupt(mut answer: Value, fault: &str, request: &Value) -> Value {
    let entries = answer["completion_probabilities"].as_array_mut().unwrap();
    match fault {
        "nan" => entries.iter_mut().for_each(|entry| {
            entry["logprob"] = Value::Null;
            entry["top_logprobs"].as_array_mut().unwrap().iter_mut().for_each(|top| top["logprob"] = Value::Null);
        }),
        "drafts" => {
            entries.iter_mut().skip(1).step_by(2).for_each(|entry| entry["top_logprobs"] = json!([]));
            (answer["timings"]["draft_n"], answer["timings"]["draft_n_accepted"]) = (2.into(), 1.into());
        }
        "needs-probabilities" if request["n_probs"] == 0 => answer["tokens"][0] = b'?'.into(),
        _ => {}
    }
    answer
}
