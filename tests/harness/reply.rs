//! An HTTP client.

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// Its body. It must be a 200.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        self.body
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// The id of the run. It must be a 202.
    #[track_caller]
    pub fn run(self) -> String {
        assert_eq!(self.status, 202, "{}", String::from_utf8_lossy(&self.body));
        self.header("tactus-run")[0].into()
    }

    pub fn header(&self, name: &str) -> Vec<&str> {
        self.headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect()
    }

    /// It must be problem JSON with this status, whose detail has these words.
    #[track_caller]
    pub fn problem(self, status: u16, words: &str) -> Value {
        let text = String::from_utf8_lossy(&self.body);
        assert_eq!(self.status, status, "{text}");
        assert_eq!(self.header("content-type"), ["application/problem+json"]);
        let problem: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{text}");
        problem
    }
}

pub fn send(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl ureq::AsSendBody,
) -> Reply {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let mut request = Request::builder().method(method).uri(url);
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    let response = config.build().new_agent().run(request.body(body).unwrap()).unwrap();
    let (head, body) = response.into_parts();
    let body = body.into_with_config().read_to_vec().unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}
