//! Headless Chromium, driven over WebDriver.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::{Ask, Cmd, Running, Scratch, block_on, wait_for, wait_until};

/// Chromium's flags. The last keeps it on loopback, whatever it thinks of calling.
const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
];

/// A headless Chromium with one tab. Dropping it ends the browser and its driver.
pub struct Browser {
    http: reqwest::Client,
    session: String,
    _driver: Running,
    /// The folder that holds its profile and its downloads.
    pub folder: Scratch,
}

impl Browser {
    /// Starts it with a new profile, and installs Chromium first if it is missing.
    pub fn start() -> Self {
        let chromium = xtask::tools::chromium().unwrap();
        let driver = Cmd::program("chromedriver").arg("--port=0").spawn();
        let port = wait_for("chromedriver", || {
            Some(driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        let folder = Scratch::new();
        let mut flags: Vec<_> = FLAGS.iter().map(ToString::to_string).collect();
        flags.push(format!("--user-data-dir={}", folder.join("profile").display()));
        // As root, Chromium starts only without its sandbox.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let options = json!({"binary": chromium, "args": flags, "prefs": {"download.default_directory": folder.path()}});
        shufflebox_protocol::tls::install_crypto_provider();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { http, session, _driver: driver, folder };
        let started =
            browser.post("", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}));
        browser.session += &format!("/{}", started.unwrap()["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.http.post(format!("{}{path}", self.session)).json(&body).ask();
        if reply.status == 200 { Ok(reply.json()["value"].take()) } else { Err(reply.text) }
    }

    /// Goes to a URL, and returns when the page has loaded.
    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    /// The value of a JavaScript expression.
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// Waits until the first element that the CSS selector finds shows `text`.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        let shown = format!("document.querySelector({})?.innerText", json!(selector));
        wait_until(&format!("{text:?} in {selector}"), || {
            self.eval(&shown).as_str().is_some_and(|shown| shown.contains(text))
        });
    }

    /// Clicks the first element that the CSS selector finds, once there is one.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Replaces what an input holds. For a file input, `text` is a file's path.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }

    /// Waits for a confirmation dialog, and accepts it.
    pub fn confirm(&self) {
        wait_until("a question", || self.post("/alert/accept", json!({})).is_ok());
    }

    /// Tries until the action succeeds, since a live page may draw an element late, or replace it.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        wait_for(selector, || {
            let found = self.post("/element", json!({"using": "css selector", "value": selector})).ok()?;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.post(&format!("/element/{element}/{action}"), body.clone()).ok()
        });
    }

    /// Sets the size of the viewport, in CSS pixels.
    pub fn resize(&self, width: u64, height: u64) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    /// Saves the whole page as a PNG file.
    pub fn screenshot(&self, path: &Path) {
        let clip = self
            .eval("{x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1}");
        let image =
            self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        std::fs::write(path, BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": params})).unwrap()
    }

    /// What pages have thrown, and what their content policy has blocked.
    pub fn errors(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({"type": "browser"})).unwrap();
        let entries = log.as_array().unwrap().iter();
        entries.filter(|entry| entry["level"] == "SEVERE" && entry["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    /// Killing the driver would leave Chromium running.
    fn drop(&mut self) {
        let _ = block_on(async { self.http.delete(&self.session).send().await });
    }
}
