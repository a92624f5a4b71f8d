//! Headless Chromium, driven through ChromeDriver on loopback.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

pub fn is_present() -> bool {
    Command::new("chromedriver").arg("--version").output().is_ok_and(|output| output.status.success())
}

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    session: String,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = |line: String| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned());
        let session = format!("http://127.0.0.1:{}/session", lines.find_map(port).expect("chromedriver starts"));
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let mut browser = Self { driver, agent, session };

        let flags = "--headless --disable-gpu --disable-quic --disable-dev-shm-usage --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update --window-size=1280,900";
        // The page is this user's file. Chromium has no sandbox for root.
        let as_root = (page.metadata().unwrap().uid() == 0).then_some("--no-sandbox");
        let flags: Vec<_> = flags.split_whitespace().chain(as_root).collect();
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let started = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.post("/url", json!({ "url": format!("file://{}", page.display()) }));
        browser
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let mut response = self.agent.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{path} {body}: {answer}");
        answer["value"].take()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The text of each element that `selector` finds.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = format!("[...document.querySelectorAll({})].map((node) => node.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
        let element = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
        self.post(&format!("/element/{element}/{action}"), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": text }));
    }

    /// The processor time of the page's thread since the first call. Unlike the clock, it hardly depends on load.
    pub fn busy_seconds(&self) -> f64 {
        let call = |name| self.post("/goog/cdp/execute", json!({ "cmd": name, "params": {} }));
        self.evaluate("document.body.offsetHeight");
        call("Performance.enable");
        let answer = call("Performance.getMetrics");
        let time = answer["metrics"].as_array().unwrap().iter().find(|metric| metric["name"] == "ThreadTime");
        time.unwrap()["value"].as_f64().unwrap()
    }

    /// No script has failed, and nothing was loaded or blocked.
    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!(self.post("/se/log", json!({ "type": "browser" })), json!([]));
        assert_eq!(self.evaluate("performance.getEntriesByType('resource')"), json!([]));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.session).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
