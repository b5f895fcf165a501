//! `demo`: a built-in workflow of all three kinds of function, on a throwaway node.

use std::fs;
use std::io::{self, Write};
use std::net::Ipv4Addr;

use anyhow::Result;
use tactus_node::{Config, Home};

use super::invoke::timings;
use super::up::{Then, serve};
use crate::output::{measured, table};
use crate::project::Project;

const FILES: [(&str, &[u8]); 3] = [
    ("workflow.toml", include_bytes!("../../demo/workflow.toml")),
    ("greet.so", include_bytes!(concat!(env!("OUT_DIR"), "/greet.so"))),
    ("shout.wat", include_bytes!("../../demo/shout.wat")),
];
const BODY: &str = "edge";

pub fn run(once: bool) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("tactus-demo-").tempdir()?;
    for (name, content) in FILES {
        fs::write(folder.path().join(name), content)?;
    }
    let project = Project::open(folder.path())?;
    let any = (Ipv4Addr::LOCALHOST, 0).into();
    let home = Home::at(&folder.path().join("home"))?;
    serve(
        Config { home, node_file: None, listen: any, strict_listen: any, control: any },
        move |client| {
            let workflow = client.deploy(&project.build()?, None)?;
            // The first run pays for touching each page, so the second is the one to show.
            client.invoke(&workflow.name, BODY, &[("tactus-trace", "1")])?;
            let (head, mut body) =
                client.invoke(&workflow.name, BODY, &[("tactus-trace", "1")])?.into_parts();
            let stages = (project.plan.stages.iter().zip(timings(&head.headers).skip(2))).map(
                |(stage, (name, time))| {
                    [format!("  {name}"), stage.function.value.kind().into(), measured(time)]
                },
            );
            let (answer, stages, url) = (body.read_to_string()?, table(stages), workflow.url);
            writeln!(io::stdout(), "{BODY} → {answer}\n{stages}\n  curl -d {BODY} {url}")?;
            if once {
                return Ok(Then::Stop);
            }
            eprintln!("\nServing until Ctrl-C.");
            Ok(Then::Serve)
        },
    )
}
