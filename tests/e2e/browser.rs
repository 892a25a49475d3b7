//! The web interface in headless Chromium. Screenshots of each page land in `target/screenshots`.

mod connection;
mod files;
mod form;
mod jobs;
mod navigation;
mod relay;
mod tour;

use std::fs;
use std::ops::Deref;

use shufflebox_tests::*;

/// A browser on one coordinator's pages. When it is dropped, they must have thrown nothing.
struct Web {
    browser: Browser,
    url: String,
}

impl Web {
    /// Starts a browser, and signs in by the link that `run --ui` prints.
    fn signed_in(url: &str, token: &str) -> Self {
        let web = Self::signed_out(Browser::start(), url);
        web.go(&format!("token={token}"));
        web.sees("h1", "Jobs");
        web
    }

    fn signed_out(browser: Browser, url: &str) -> Self {
        browser.resize(1280, 720);
        Self { browser, url: url.into() }
    }

    fn go(&self, fragment: &str) {
        self.open(&format!("{}/#{fragment}", self.url));
    }

    /// Goes to a job's page, and waits until it shows the job in this state.
    #[track_caller]
    fn see_job(&self, id: &str, state: &str) {
        self.go(&format!("/job/{id}"));
        self.sees("main p", id);
        self.sees("main .badge", state);
    }

    fn sign_in(&self, token: &str) {
        self.fill("[name=token]", token);
        self.click("main button");
    }

    /// Opens the form, and chooses an example's component, a path and an output folder.
    fn start_form(&self, example: &str, input: &str, output: &str) {
        self.click("nav [href='#/submit']");
        self.choose("[name=component]", job(example));
        self.fill("[name=input]", input);
        self.fill("[name=output]", output);
    }

    fn submit(&self) {
        self.click("#action-bar .primary");
    }

    /// Submits the form, and waits for this error in it.
    #[track_caller]
    fn submit_in_vain(&self, error: &str) {
        self.submit();
        self.sees("#action-bar .failed", error);
    }

    /// Waits until the browser has saved a file whole.
    fn downloaded(&self, name: &str) -> Vec<u8> {
        wait_for("the download", || {
            fs::read(self.folder.join(name)).ok().filter(|content| !content.is_empty())
        })
    }

    /// Asserts that all of an element lies in the window, with nothing over its middle.
    #[track_caller]
    fn assert_in_sight(&self, selector: &str) {
        let is_in_sight = "(it, box = it.getBoundingClientRect()) => box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight \
            && box.right <= innerWidth && it.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))";
        self.wait_until(&format!("({is_in_sight})(document.querySelector({selector:?}))"));
    }

    /// Also asserts that the page fits the window, wide and narrow.
    fn photograph(&self, name: &str) {
        let folder = xtask::shell::target_dir().join("screenshots");
        fs::create_dir_all(&folder).unwrap();
        self.wait_until("!document.querySelector('[aria-busy=true]')");
        for (shape, width) in [("narrow", 390), ("wide", 1280)] {
            self.resize(width, 720);
            assert_eq!(self.eval("document.documentElement.scrollWidth"), width, "{name} spills sideways");
            for scheme in ["dark", "light"] {
                self.prefer(scheme);
                self.screenshot(&folder.join(format!("{name}-{shape}-{scheme}.png")));
            }
        }
    }
}

impl Deref for Web {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.errors(), [] as [serde_json::Value; 0]);
        }
    }
}

/// The items of one of the API's lists.
fn list(cluster: &Cluster, token: &str, path: &str) -> Vec<serde_json::Value> {
    cluster.request(token, &format!("GET /v1/{path}")).ask().json()["items"].as_array().unwrap().clone()
}

/// Runs a submission to its end, whatever that is, and gives the job's id.
fn run_job(cluster: &Cluster, submit: Cmd) -> String {
    cluster.wait(&submit.arg("--detach").ok().line()).id.to_string()
}
