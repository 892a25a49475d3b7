//! Headless Chromium, driven over WebDriver.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use shufflebox_protocol::ids::Digest;

use crate::{Ask, Cmd, Running, Scratch, block_on, wait_for, wait_until};

/// Chromium's flags. The last stops it from resolving any host but a loopback address.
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

/// A headless Chromium. Dropping it ends the browser and its driver.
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
        Self::start_with(None)
    }

    /// Starts it so that it trusts the TLS certificates of one key, given as a DER `SubjectPublicKeyInfo`.
    pub fn trusting(public_key: &[u8]) -> Self {
        let hash = BASE64_STANDARD.encode(Digest::of(public_key).0);
        Self::start_with(Some(format!("--ignore-certificate-errors-spki-list={hash}")))
    }

    fn start_with(flag: Option<String>) -> Self {
        let chromium = xtask::tools::chromium().unwrap();
        let start_driver = || Cmd::program("chromedriver").arg("--port=0").spawn();
        let mut driver = start_driver();
        let port = wait_for("chromedriver", || {
            // It takes a port that is free for IPv6, and exits if that is in use for IPv4.
            if driver.stdout().contains("port not available") {
                driver = start_driver();
            }
            Some(driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        let folder = Scratch::new();
        let mut flags: Vec<_> = FLAGS.iter().map(ToString::to_string).chain(flag).collect();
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

    /// Opens a URL in a new tab, which all later calls act on.
    pub fn open_tab(&self, url: &str) {
        let tab = self.post("/window/new", json!({"type": "tab"})).unwrap();
        self.post("/window", json!({"handle": tab["handle"]})).unwrap();
        self.open(url);
    }

    /// Presses one of the browser's own buttons: `back`, `forward` or `refresh`.
    pub fn navigate(&self, button: &str) {
        self.post(&format!("/{button}"), json!({})).unwrap();
    }

    /// The value of a JavaScript expression.
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// Waits until a JavaScript expression is truthy.
    #[track_caller]
    pub fn wait_until(&self, expression: &str) {
        wait_until(expression, || self.eval(&format!("Boolean({expression})")) == true);
    }

    /// The text of the first element that the CSS selector finds, or for a form's control its value. Waits for one.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let text = format!(
            "(it => it?.matches('input, textarea, select') ? it.value : it?.innerText)(document.querySelector({}))",
            json!(selector)
        );
        wait_for(selector, || self.eval(&text).as_str().map(String::from))
    }

    /// How many elements the CSS selector finds.
    pub fn count(&self, selector: &str) -> u64 {
        self.eval(&format!("document.querySelectorAll({}).length", json!(selector))).as_u64().unwrap()
    }

    /// Waits until the first element that the CSS selector finds shows `text`.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        wait_until(&format!("{text:?} in {selector}"), || self.text(selector).contains(text));
    }

    /// Clicks the first element that the CSS selector finds, once there is one.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Moves the mouse to an element, presses its button, and calls `meanwhile` before it lets go.
    #[track_caller]
    pub fn click_slowly(&self, selector: &str, meanwhile: impl FnOnce()) {
        self.point(&[self.move_to(selector), json!({"type": "pointerDown", "button": 0})]);
        meanwhile();
        self.point(&[json!({"type": "pointerUp", "button": 0})]);
    }

    /// Clicks twice on the spot where an element is, and calls `between` after the first click.
    #[track_caller]
    pub fn double_click(&self, selector: &str, between: impl FnOnce()) {
        let spot = self.move_to(selector);
        let click = |count: u32| {
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({"type": kind, "x": spot["x"], "y": spot["y"], "button": "left", "clickCount": count});
                self.devtools("Input.dispatchMouseEvent", event);
            }
        };
        click(1);
        between();
        click(2);
    }

    /// Scrolls an element into view, and gives the pointer's action that moves to its middle.
    #[track_caller]
    fn move_to(&self, selector: &str) -> Value {
        self.text(selector);
        self.reveal(selector);
        let middle = "box => ({type: 'pointerMove', x: Math.round(box.x + box.width / 2), y: Math.round(box.y + box.height / 2)})";
        self.eval(&format!("({middle})(document.querySelector({}).getBoundingClientRect())", json!(selector)))
    }

    fn point(&self, actions: &[Value]) {
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}))
            .unwrap();
    }

    /// Scrolls an element into view. The driver would not if a sticky bar covers it, since it counts that as in view.
    fn reveal(&self, selector: &str) {
        self.eval(&format!(
            "document.querySelector({})?.scrollIntoView({{block: 'nearest'}})",
            json!(selector)
        ));
    }

    /// Types over what an input holds.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        // These are WebDriver's codes for Control, for letting go of it, and for Backspace.
        self.act(selector, "value", json!({"text": format!("\u{e009}a\u{e000}\u{e003}{text}")}));
    }

    /// Gives an element the keyboard's focus, and presses Enter.
    #[track_caller]
    pub fn press_enter(&self, selector: &str) {
        self.act(selector, "value", json!({"text": "\u{e007}"}));
    }

    /// Chooses a file in a file input.
    #[track_caller]
    pub fn choose(&self, selector: &str, file: impl AsRef<Path>) {
        self.act(selector, "value", json!({"text": file.as_ref()}));
    }

    /// Waits for a confirmation dialog, and accepts it.
    pub fn confirm(&self) {
        wait_until("a question", || self.post("/alert/accept", json!({})).is_ok());
    }

    /// Tries until the action succeeds, since a live page may draw an element late, or replace it.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        wait_for(selector, || {
            self.reveal(selector);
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

    /// Sets the colour scheme that the user prefers: `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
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
    /// Ends the WebDriver session, since killing the driver alone would leave Chromium running.
    fn drop(&mut self) {
        let script = json!({"script": "return location.hash + '\\n' + document.body.innerText", "args": []});
        if std::thread::panicking()
            && let Ok(Value::String(page)) = self.post("/execute/sync", script)
        {
            eprintln!("--- the page shows:\n{page:.4000}\n--- and has thrown: {:?}", self.errors());
        }
        let _ = block_on(async { self.http.delete(&self.session).send().await });
    }
}
