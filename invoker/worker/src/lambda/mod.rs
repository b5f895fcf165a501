//! Programs that stay, and fetch their events by the AWS Lambda Runtime API.

mod api;
mod peer;

use std::io;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tactus_model::{RunId, TraceParent, attributes};
use tactus_protocol::describe_exit;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

use self::api::{Api, Invocation, Said, Waiter};
use crate::Function;
use crate::event::{Current, Event};
use crate::program::{Program, is_running};
use crate::segment::Setting;

struct Lambda {
    /// One that has died is replaced for the next event.
    instance: Option<Instance>,
    program: Program,
    arn: String,
    timeout: Option<Duration>,
    is_each: bool,
    event: Current,
    /// It runs only while the worker waits for the program.
    runtime: LocalRuntime,
}

/// One life of the program.
struct Instance {
    child: Child,
    exit: AsyncFd<OwnedFd>,
    api: Api,
    /// Its request for the next event.
    waiter: Option<Waiter>,
}

pub(crate) fn load(words: &[String], setting: &Setting) -> Result<Box<dyn Function>> {
    let Setting { orders, stage, event, .. } = *setting;
    let (mut program, name) = (Program::new(words, setting)?, &orders.plan.name);
    let region = ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|key| program.env.get(*key));
    let region = region.map_or("us-east-1", String::as_str).to_owned();
    for (key, value) in [
        ("AWS_LAMBDA_FUNCTION_NAME", name.clone()),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST".into()),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", (stage.quota.memory >> 20).to_string()),
        ("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{name}")),
        ("AWS_LAMBDA_LOG_STREAM_NAME", stage.name.clone()),
        ("AWS_REGION", region.clone()),
        ("AWS_DEFAULT_REGION", region),
        ("_HANDLER", words.last().cloned().unwrap_or_default()),
        ("LAMBDA_TASK_ROOT", orders.layout.working_folder().display().to_string()),
    ] {
        program.env.entry(key.into()).or_insert(value);
    }
    let runtime = Builder::new_current_thread().enable_io().build_local(LocalOptions::default())?;
    let instance = Some(runtime.block_on(Instance::start(&program, orders.plan.max_body))?);
    let arn = format!("arn:aws:lambda:local:000000000000:function:{name}");
    let (timeout, is_each) = (stage.timeout, stage.each);
    Ok(Box::new(Lambda { instance, program, arn, timeout, is_each, event, runtime }))
}

impl Function for Lambda {
    fn call(&mut self) -> Result<()> {
        let Self { instance, program, arn, timeout, is_each, event, runtime } = self;
        let mut event = event.lock();
        let mut invocation = invocation(&mut event, arn, *timeout)?;
        if *is_each {
            // A handler may take a repeated id for a repeated event.
            invocation.id = RunId::new(rand::random()).to_string();
        }
        runtime.block_on(async {
            let is_ready = |it: &mut Instance| it.waiter.is_some() && is_running(&mut it.child);
            let ready = match instance.take().and_then(|mut it| is_ready(&mut it).then_some(it)) {
                Some(ready) => ready,
                None => Instance::start(program, event.max_body()).await?,
            };
            let (body, media_type) = instance.insert(ready).invoke(invocation).await?;
            event.set(attributes::CONTENT_TYPE.as_bytes(), media_type.as_bytes());
            event.write(&body)
        })
    }

    fn stop(&mut self) {
        if let Some(Instance { child, .. }) = &mut self.instance
            && is_running(child)
        {
            let _ = kill_process(Pid::from_child(child), Signal::TERM).map(|()| child.wait());
        }
    }
}

fn invocation(event: &mut Event, arn: &str, timeout: Option<Duration>) -> Result<Invocation> {
    let left = event.time_left().min(timeout.unwrap_or(Duration::MAX));
    // A stage may have set it to anything.
    let run = event
        .get(attributes::RUN.as_bytes())
        .and_then(|run| str::from_utf8(run).ok()?.parse().ok());
    Ok(Invocation {
        id: run.unwrap_or(RunId::new(0)).to_string(),
        deadline: (SystemTime::now() + left).duration_since(UNIX_EPOCH)?,
        arn: arn.into(),
        trace: event.get(attributes::TRACE_PARENT.as_bytes()).and_then(TraceParent::parse),
        body: match event.render()? {
            // As AWS does.
            [] => "{}".into(),
            body => Bytes::copy_from_slice(body),
        },
    })
}

impl Instance {
    /// Returns once it has asked for its first event.
    async fn start(program: &Program, max_body: usize) -> Result<Self> {
        let (listener, address) = Api::bind().await.context("cannot listen for the program")?;
        let child = program.command().env("AWS_LAMBDA_RUNTIME_API", address.to_string()).spawn();
        let child = child.context("cannot start the program")?;
        let pid = Pid::from_child(&child);
        let exit = tactus_host::watch(pidfd_open(pid, PidfdFlags::empty())?, Interest::READABLE)?;
        let mut instance =
            Self { child, exit, api: Api::serve(listener, pid, max_body), waiter: None };
        match instance.listen().await {
            Ok(Said::Next(waiter)) => instance.waiter = Some(waiter),
            Ok(Said::Failed(why)) => bail!("the program could not start: {why}"),
            Ok(Said::Answered(..)) => bail!("the program answered before it had an event"),
            Err(exit) => bail!("before it asked for an event, {exit}"),
        }
        Ok(instance)
    }

    /// Returns once it has asked for the next event too, as nothing serves it between two.
    async fn invoke(&mut self, invocation: Invocation) -> Result<(Bytes, String)> {
        self.api.hand(self.waiter.take().context("the program is not waiting")?, invocation);
        let mut outcome = None;
        loop {
            match self.listen().await {
                Ok(Said::Answered(body, media_type)) => outcome = Some(Ok((body, media_type))),
                Ok(Said::Failed(why)) => outcome = Some(Err(anyhow!(why))),
                Ok(Said::Next(waiter)) => {
                    self.waiter = Some(waiter);
                    return outcome
                        .context("the program asked for the next event, and had not answered")?;
                }
                Err(exit) => return outcome.unwrap_or(Err(exit)),
            }
        }
    }

    /// The error says how it ended.
    async fn listen(&mut self) -> Result<Said> {
        tokio::select! {
            biased;
            Some(said) = self.api.said.recv() => Ok(said),
            exited = self.exit.readable() => {
                drop(exited?);
                bail!("the program {}", describe_exit(self.child.wait()?))
            }
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _: io::Result<_> = self.child.kill().and_then(|()| self.child.wait());
    }
}
