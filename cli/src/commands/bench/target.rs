//! One workflow to load: where it is and what it is sent, all checked before any load.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tactus_controller::wire::Workflow;
use tactus_load::{Generator, Pace, Plan, Request};
use tactus_model::show_time;

use super::endpoint::Endpoint;
use super::{Bench, body};
use crate::client::{Client, is_private};
use crate::output::count;

pub struct Target {
    pub workflow: Workflow,
    pub setup: Setup,
    plan: Plan,
}

/// What a report says of the load. Headers and the query may hold credentials, so it has neither.
#[derive(Clone, Serialize)]
pub struct Setup {
    /// With any path.
    pub name: String,
    pub version: u64,
    pub qos: String,
    pub url: String,
    pub load: String,
    pub connections: usize,
    /// The size of each body.
    pub body_bytes: Vec<usize>,
    #[serde(rename = "async")]
    pub stored: bool,
    pub deadline_us: Option<f64>,
}

impl Target {
    pub fn all(args: &Bench, client: &Client) -> Result<Vec<Self>> {
        let names = args.names.iter().map(|name| name.split(['/', '?']).next().unwrap_or_default());
        let workflows = names.map(|name| client.describe(name)).collect::<Result<Vec<_>>>()?;
        let bodies = body::all(args, &workflows)?;
        let target = |(index, workflow): (usize, Workflow)| {
            let failure = format!("cannot load `{}`", workflow.name);
            Self::new(args, index, workflow, client, &bodies).context(failure)
        };
        workflows.into_iter().enumerate().map(target).collect()
    }

    fn new(
        args: &Bench,
        index: usize,
        workflow: Workflow,
        client: &Client,
        bodies: &[Vec<u8>],
    ) -> Result<Self> {
        if let Some(why) = &workflow.unavailable {
            bail!("it is unavailable: {why}");
        }
        let endpoint = match &args.url {
            Some(url) => Endpoint::at(url)?,
            None => Endpoint::of_workflow(&workflow.url, client.url())?,
        };
        let mut headers = headers(args)?;
        let bearer = args.token(index).map(|token| format!("Bearer {token}"));
        if let Some(secret) = &workflow.auth {
            if header(&headers, "authorization").is_none() {
                let bearer = bearer.as_deref().with_context(|| {
                    format!("it needs the value of the secret {secret}, in TACTUS_BENCH_TOKEN or --token")
                })?;
                headers.push(("authorization", bearer));
            }
            let origin = endpoint.origin();
            ensure!(
                is_private(&origin),
                "its token would cross the network in the clear, to {origin}"
            );
        }

        // A stored run's deadline is not that of its 202.
        let stored = header(&headers, "prefer").is_some_and(|wish| wish.contains("respond-async"));
        let own_deadline = workflow.deadline_us.filter(|_| !stored).map(Duration::from_micros);
        let deadline = args.limits.deadline(own_deadline)?;

        let path = format!("/invoke/{}", args.names[index]);
        let request = |body: &Vec<u8>| Request::post(&endpoint.authority, &path, &headers, body);
        let plan = Plan {
            address: endpoint.address,
            tls: endpoint.tls.clone(),
            requests: bodies.iter().map(request).collect::<Result<_, _>>()?,
            pace: args.pace(index),
            duration: args.duration(),
            tick: Duration::ZERO,
            connections: args.connections(),
            patience: args.patience,
            deadline,
            priority: None,
        };
        let name = args.names[index].split('?').next().unwrap_or_default();
        let setup = Setup {
            name: name.into(),
            version: workflow.version,
            qos: workflow.qos.clone(),
            url: format!("{}/invoke/{name}", endpoint.origin()),
            load: load(&plan),
            connections: plan.connections,
            body_bytes: bodies.iter().map(Vec::len).collect(),
            stored,
            deadline_us: deadline.map(super::results::micros),
        };
        Ok(Self { workflow, setup, plan })
    }

    /// Opens its connections.
    pub fn connect(&self, duration: Duration) -> Result<Generator> {
        Generator::connect(Plan { duration, ..self.plan.clone() }).or_else(|why| {
            let hint = if why.to_string().contains("certificate") {
                "; TACTUS_CA names a certificate to trust, and --url the host that it is for"
            } else {
                ""
            };
            bail!("cannot load `{}`: {why}{hint}", self.workflow.name)
        })
    }
}

fn headers(args: &Bench) -> Result<Vec<(&str, &str)>> {
    let given = args.header.iter().map(|line| {
        // Not quoted, as it may well be a credential.
        let (name, value) = line.split_once(':').context("a header must be `NAME: VALUE`")?;
        Ok((name, value.trim()))
    });
    args.stored.then_some(Ok(("prefer", "respond-async"))).into_iter().chain(given).collect()
}

fn header<'a>(headers: &[(&str, &'a str)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|&(_, value)| value)
}

fn load(plan: &Plan) -> String {
    let pace = match plan.pace {
        Pace::Constant(rate) => format!("{rate}/s"),
        Pace::Ramp { from, to } => format!("a ramp from {from}/s to {to}/s"),
        Pace::Burst { size, every } => format!("a burst of {size} every {}", show_time(every)),
        Pace::Closed => format!("a closed loop of {}", count(plan.connections, "caller")),
    };
    format!("{pace} for {}", show_time(plan.duration))
}
