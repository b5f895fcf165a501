//! The REST API of a node, from the outside.

use std::env;
use std::fs::{self, File};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use tactus_controller::wire::{Drained, Logs, Node, Peer, Secret, Workflow};
use tactus_model::{
    Bundle, Listing, Problem, Record, RunId, SECRET_NAMES, is_name, is_secret_name,
};
use tactus_node::Home;
use ureq::http::{HeaderMap, Method, Request, Response, StatusCode, Uri, header};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, AsSendBody, Body};

use crate::project::Upload;

pub struct Client {
    agent: Agent,
    url: String,
    token: String,
}

impl Client {
    /// The node that the environment names, or else the one in `$TACTUS_HOME`.
    pub fn find() -> Result<Self> {
        match (variable("TACTUS_URL"), variable("TACTUS_TOKEN")) {
            (Some(url), Some(token)) => {
                ensure!(url.contains("://"), "TACTUS_URL must start with https:// or http://");
                ensure!(
                    is_private(&url),
                    "the token would cross the network in the clear; TACTUS_URL must start with https:// unless it is on loopback"
                );
                Ok(Self::new(&url, &token, own_roots()?))
            }
            // The local token is never sent to an address that the local node did not write.
            (Some(_), None) => {
                bail!("TACTUS_URL needs TACTUS_TOKEN, from that node's `token` file")
            }
            (None, token) => {
                let local = Self::local(&Home::find()?)?;
                Ok(Self { token: token.unwrap_or(local.token), ..local })
            }
        }
    }

    pub fn local(home: &Home) -> Result<Self> {
        let path = home.path().display();
        let found = home.url().and_then(|url| Ok(Self::new(&url, &home.token()?, None)));
        found.with_context(|| format!("found no node in {path}; start one with `tactus up`"))
    }

    fn new(url: &str, token: &str, roots: Option<RootCerts>) -> Self {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(
                rustls::crypto::aws_lc_rs::default_provider().into(),
            )
            .root_certs(roots.unwrap_or(RootCerts::WebPki));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(Duration::from_secs(10)));
        let (url, token) = (url.trim_end_matches('/').into(), token.trim().into());
        Self { agent: config.build().into(), url, token }
    }

    /// That of the control port.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Uploads the files that the node lacks, then deploys.
    pub fn deploy(&self, upload: &Upload, canary: Option<u8>) -> Result<Workflow> {
        for (digest, path) in &upload.paths {
            let target = format!("/v1/artifacts/{digest}");
            let status = self.send(Method::HEAD, &target, &[], ())?.status();
            if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::MISDIRECTED_REQUEST) {
                // An answer to HEAD has no body in which to say why, but that to a deploy has.
                self.send(Method::POST, "/v1/workflows", &[], "")?;
            }
            if !status.is_success() {
                let sent = self.send(Method::PUT, &target, &[], File::open(path)?);
                sent.with_context(|| format!("cannot upload {}", path.display()))?;
            }
        }
        let json = [(header::CONTENT_TYPE.as_str(), "application/json")];
        let bundle = serde_json::to_vec::<Bundle>(&upload.bundle)?;
        let query = canary.map(|percent| format!("?canary={percent}")).unwrap_or_default();
        read(self.send(Method::POST, &format!("/v1/workflows{query}"), &json, bundle)?)
    }

    /// `how` is `promote` or `rollback`, with any query.
    pub fn shift(&self, name: &str, how: &str) -> Result<Workflow> {
        read(self.send(Method::POST, &format!("{}/{how}", workflow(name)?), &[], "")?)
    }

    pub fn runs(&self, name: Option<&str>, status: Option<&str>, limit: usize) -> Result<Listing> {
        name.map(workflow).transpose()?;
        let filters = [("workflow", name), ("status", status)];
        let filters = filters
            .map(|(key, value)| value.map(|value| format!("&{key}={value}")).unwrap_or_default());
        self.get(&format!("/v1/runs?limit={limit}{}", filters.concat()))
    }

    pub fn run(&self, run: RunId) -> Result<Record> {
        self.get(&format!("/runs/{run}"))
    }

    pub fn output(&self, run: RunId) -> Result<Response<Body>> {
        self.send(Method::GET, &format!("/runs/{run}/output"), &[], ())
    }

    pub fn input(&self, run: RunId) -> Result<Response<Body>> {
        self.send(Method::GET, &format!("/v1/runs/{run}/input"), &[], ())
    }

    pub fn replay(&self, run: RunId) -> Result<()> {
        read::<Record>(self.send(Method::POST, &format!("/v1/runs/{run}/replay"), &[], "")?)
            .map(drop)
    }

    pub fn discard(&self, run: RunId) -> Result<()> {
        self.send(Method::DELETE, &format!("/v1/runs/{run}"), &[], ()).map(drop)
    }

    pub fn secrets(&self) -> Result<Vec<Secret>> {
        self.get("/v1/secrets")
    }

    pub fn set_secret(&self, name: &str, value: &[u8]) -> Result<Secret> {
        read(self.send(Method::PUT, &secret(name)?, &[], value)?)
    }

    pub fn remove_secret(&self, name: &str) -> Result<()> {
        self.send(Method::DELETE, &secret(name)?, &[], ()).map(drop)
    }

    pub fn node(&self) -> Result<Node> {
        self.get("/v1/node")
    }

    pub fn nodes(&self) -> Result<Vec<Peer>> {
        self.get("/v1/nodes")
    }

    pub fn drain(&self, name: &str) -> Result<Drained> {
        read(self.send(Method::POST, &(node(name)? + "/drain"), &[], "")?)
    }

    pub fn resume(&self, name: &str) -> Result<()> {
        self.send(Method::DELETE, &(node(name)? + "/drain"), &[], ()).map(drop)
    }

    pub fn forget(&self, name: &str) -> Result<()> {
        self.send(Method::DELETE, &node(name)?, &[], ()).map(drop)
    }

    pub fn reload(&self) -> Result<Node> {
        read(self.send(Method::POST, "/v1/node/reload", &[], "")?)
    }

    pub fn list(&self) -> Result<Vec<Workflow>> {
        self.get("/v1/workflows")
    }

    pub fn describe(&self, name: &str) -> Result<Workflow> {
        self.get(&workflow(name)?)
    }

    pub fn logs(&self, name: &str, after: &str) -> Result<Logs> {
        self.get(&format!("{}/logs?after={after}", workflow(name)?))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.send(Method::DELETE, &workflow(name)?, &[], ()).map(drop)
    }

    /// A status that a stage chose is no error here.
    pub fn invoke(
        &self,
        target: &str,
        body: impl AsSendBody,
        headers: &[(&str, &str)],
    ) -> Result<Response<Body>> {
        workflow(target.split(['/', '?']).next().unwrap_or_default())?;

        self.send(Method::POST, &format!("/invoke/{target}"), headers, body)
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read(self.send(Method::GET, path, &[], ())?)
    }

    fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsSendBody,
    ) -> Result<Response<Body>> {
        let has_answer = method != Method::HEAD;
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        for &(name, value) in headers {
            request = request.header(name, value.as_bytes());
        }
        let request = request.header(header::AUTHORIZATION, format!("Bearer {}", self.token));
        let request = request
            .body(body)
            .with_context(|| format!("cannot make a request for {}{path}", self.url))?;
        let mut response = (self.agent.run(request))
            .map_err(|why| anyhow!("cannot reach the node at {}: {why}; is it up?", self.url))?;
        if has_answer && is_problem(response.status(), response.headers()) {
            return Err(explain(response.body_mut().read_json()?));
        }
        Ok(response)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether no one else can read what is sent to `url`.
pub fn is_private(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https") || is_loopback(host(&url)))
}

/// An IPv6 address is without its brackets.
pub fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The certificates to trust instead of the public authorities, if `TACTUS_CA` names any.
pub fn own_roots() -> Result<Option<RootCerts>> {
    let read =
        |path: String| roots(&path).with_context(|| format!("cannot read TACTUS_CA, {path}"));
    variable("TACTUS_CA").map(read).transpose()
}

fn roots(path: &str) -> Result<RootCerts> {
    let pem = fs::read(path)?;
    let certificate =
        |item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None };
    let certificates: Vec<_> = parse_pem(&pem).filter_map(certificate).collect();
    ensure!(!certificates.is_empty(), "it has no certificate in PEM");
    Ok(RootCerts::new_with_certs(&certificates))
}

fn secret(name: &str) -> Result<String> {
    // Not quoted, as it may well be `NAME=value`.
    ensure!(is_secret_name(name), "that cannot name a secret; {SECRET_NAMES}");
    Ok(format!("/v1/secrets/{name}"))
}

fn node(name: &str) -> Result<String> {
    ensure!(is_name(name), "no node is named `{name}`; see `tactus nodes`");
    Ok(format!("/v1/nodes/{name}"))
}

fn is_problem(status: StatusCode, headers: &HeaderMap) -> bool {
    let media_type = headers.get(header::CONTENT_TYPE);
    !status.is_success() && media_type.is_some_and(|value| value == Problem::CONTENT_TYPE)
}

fn explain(Problem { status, detail, stage, run, .. }: Problem) -> anyhow::Error {
    let stage = stage.map(|stage| format!("stage `{stage}`: ")).unwrap_or_default();
    let run = run.map(|run| format!(" (status {status}, run {run})")).unwrap_or_default();
    anyhow!("{stage}{detail}{run}")
}

fn workflow(name: &str) -> Result<String, Problem> {
    is_name(name).then(|| format!("/v1/workflows/{name}")).ok_or_else(|| Problem::no_workflow(name))
}

pub fn read<T: DeserializeOwned>(response: Response<Body>) -> Result<T> {
    let status = response.status();
    serde_json::from_reader(std::io::BufReader::new(response.into_body().into_reader()))
        .with_context(|| format!("the answer ({status}) is not that of a node's control port"))
}
