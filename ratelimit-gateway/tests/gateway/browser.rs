//! Headless Chromium, through WebDriver.

use std::process::Command;

use serde_json::{Value, json};
use test_support::{Process, Request, free_port, wait_until};

pub(crate) struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    pub(crate) fn open(url: &str) -> Self {
        let port = free_port();
        let driver = Process::listening(Command::new("chromedriver").arg(format!("--port={port}")), port);
        // The sandbox cannot start as root, and the only page is ours.
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--window-size=1280,1100",
        ];
        let mut browser = Self { port, session: String::new(), _driver: driver };
        let session = browser
            .call("", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}}}}))
            .unwrap();
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.call("/url", json!({"url": url})).unwrap();
        browser
    }

    fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let response =
            Request::new("POST", &format!("/session{}{path}", self.session)).json(&body.to_string()).send(self.port);
        if response.status == 200 {
            Ok(serde_json::from_str::<Value>(&response.body).unwrap()["value"].take())
        } else {
            Err(response.body)
        }
    }

    /// Tries until the element at `xpath` is there and takes the action.
    fn act(&self, xpath: &str, action: &str, body: &Value) {
        wait_until(xpath, || {
            let found = self.call("/element", json!({"using": "xpath", "value": xpath}));
            found
                .and_then(|found| {
                    self.call(
                        &format!(
                            "/element/{}/{action}",
                            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
                        ),
                        body.clone(),
                    )
                })
                .is_ok()
        });
    }

    pub(crate) fn click(&self, xpath: &str) {
        self.act(xpath, "click", &json!({}));
    }

    /// Replaces the text of a field. A line end in `text` presses Enter.
    pub(crate) fn fill(&self, xpath: &str, text: &str) {
        self.act(xpath, "clear", &json!({}));
        self.act(xpath, "value", &json!({"text": text}));
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    pub(crate) fn until_shown(&self, selector: &str, text: &str) {
        let shown = format!("document.querySelector({selector:?})?.innerText ?? ''");
        wait_until(&format!("{selector} shows {text}"), || self.evaluate(&shown).as_str().unwrap().contains(text));
    }

    pub(crate) fn pose_as_phone(&self) {
        let metrics = json!({"width": 375, "height": 800, "deviceScaleFactor": 1, "mobile": true});
        self.call("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}))
            .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        Request::new("DELETE", &format!("/session{}", self.session)).send(self.port);
    }
}
