//! Takes secrets and the user's name out of the lines of a record.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::RunInputs;
use crate::cases::Setup;
use crate::commands::compare_models::plan::ServerArm;
use crate::util::redact::{self, MASK};

/// Prompts, the scored text and answers. The analysis needs them as they are.
const VERBATIM_KEYS: [&str; 5] = ["prompt", "scoring", "generation", "batch", "top"];
/// What a server wrote, or a message that may quote its command line.
const MESSAGE_KEYS: [&str; 4] = ["reason", "log", "failure", "factor"];
/// Replacing a shorter secret would mask the numbers of a log.
const MIN_SECRET_BYTES: usize = 4;

/// The user and password of any URL, such as that of a proxy in a server's log.
static URL_USER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://[^/\s]+@").expect("the pattern is valid"));

pub struct Redactor {
    /// The plan's secrets, the longest first. A server may repeat them in its log.
    secrets: Vec<String>,
    /// The secret parts of the plan's URLs, each with what replaces it. The first release named arms by whole URLs.
    url_parts: Vec<(String, String)>,
}

impl Redactor {
    pub fn new(inputs: &RunInputs) -> Self {
        let (mut secrets, mut url_parts) = (Vec::new(), Vec::new());
        let arms = || inputs.plan.arms.iter().chain(&inputs.plan.reference_arm);
        for (name, value) in arms().flat_map(|arm| &arm.setup.env).chain(&inputs.inherited) {
            secrets.extend((redact::variable(name, value) == MASK).then(|| value.clone()));
        }
        for arm in arms() {
            for (word, shown) in arm.args.iter().zip(redact::arguments(&arm.args)) {
                secrets.extend(shown.strip_suffix(MASK).and_then(|flag| word.strip_prefix(flag)).map(str::to_owned));
            }
            let address = arm.url.as_deref().unwrap_or_default().trim_start_matches("http://");
            url_parts.extend(address.rsplit_once('@').map(|(user, _)| (format!("{user}@"), format!("{MASK}@"))));
            url_parts.extend(address.split_once('?').map(|(_, query)| (format!("?{query}"), format!("?{MASK}"))));
        }
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self { secrets, url_parts }
    }

    /// The JSON of `line`, redacted. A second pass changes nothing.
    pub fn apply(&self, line: &impl Serialize) -> Result<Value> {
        // Through text, which keeps an f32 short.
        Ok(self.value("", serde_json::from_str(&serde_json::to_string(line)?)?))
    }

    /// The name under which the record has the arm's results.
    pub fn name(&self, arm: &ServerArm) -> String {
        self.text(arm.name().to_owned(), false)
    }

    pub fn message(&self, message: &str) -> String {
        self.text(message.to_owned(), true)
    }

    fn value(&self, key: &str, value: Value) -> Value {
        match (key, value) {
            (key, value) if VERBATIM_KEYS.contains(&key) => value,
            ("args", Value::Array(words)) => {
                let words: Vec<String> = words.iter().filter_map(Value::as_str).map(str::to_owned).collect();
                redact::arguments(&words).into()
            }
            ("env" | "inherited" | "options", Value::Object(settings)) => {
                let mask = |(name, value): (String, Value)| {
                    let shown = value.as_str().map(|text| redact::paths(redact::variable(&name, text)).into());
                    (name, shown.unwrap_or(value))
                };
                settings.into_iter().map(mask).collect()
            }
            (_, Value::Object(members)) => members
                .into_iter()
                .map(|(key, value)| (redact::paths(&key).into_owned(), self.value(&key, value)))
                .collect(),
            (key, Value::Array(items)) => items.into_iter().map(|item| self.value(key, item)).collect(),
            (key, Value::String(text)) => self.text(text, MESSAGE_KEYS.contains(&key)).into(),
            (_, value) => value,
        }
    }

    fn text(&self, mut text: String, is_message: bool) -> String {
        for (part, masked) in &self.url_parts {
            text = text.replace(part, masked);
        }
        for secret in self.secrets.iter().filter(|_| is_message) {
            text = text.replace(secret, MASK);
        }
        redact::text(&URL_USER.replace_all(&text, format!("://{MASK}@"))).into_owned()
    }
}

/// The file that a recorded path means for this user.
pub fn local_path(recorded: &Path) -> PathBuf {
    let user = std::env::var_os("USER").unwrap_or_default();
    let named: PathBuf = recorded.iter().map(|part| if part == "$USER" { &user } else { part }).collect();
    let path = Setup::locate(Path::new(""), &named);
    // The home folder may be a link, and libraries are listed by their real paths.
    path.canonicalize().unwrap_or(path)
}
