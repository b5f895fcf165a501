//! Programs that are started once for each event.

mod program;
mod streams;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use tactus_host::children;
use tactus_protocol::describe_exit;

use crate::event::Current;
use crate::log::Log;
use crate::segment::Setting;
use crate::{Function, command};

struct Spawn {
    program: PathBuf,
    arguments: Vec<String>,
    env: BTreeMap<String, String>,
    /// A library in this process may change the current one.
    folder: PathBuf,
    /// `$TACTUS_SET`. A named pipe needs no inherited descriptor, and `>` does not truncate it.
    assignments: File,
    log: Log,
    event: Current,
}

pub(crate) fn load(words: &[String], setting: &Setting) -> Result<Box<dyn Function>> {
    let Setting { orders, stage, event, id } = *setting;
    let fifo = orders.scratch.join(format!("set-{id}"));
    mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR).map_err(io::Error::from)?;
    // Open for writing too, so that it never reads as ended between two writers.
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let assignments = rustix::fs::open(&fifo, flags, Mode::empty())?.into();

    let mut env = orders.env.clone();
    env.extend(stage.env.clone());
    env.insert("TACTUS_SET".into(), fifo.display().to_string());
    let folder = orders.layout.working_folder();
    let program = program::find(&words[0], &folder, &env["PATH"])
        .with_context(|| format!("cannot run `{}`", words[0]))?;
    let (arguments, log) = (words[1..].to_vec(), Log::new(&stage.name));
    Ok(Box::new(Spawn { program, arguments, env, folder, assignments, log, event }))
}

impl Function for Spawn {
    fn call(&mut self) -> Result<()> {
        let mut event = self.event.lock();
        event.render()?;
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.folder).process_group(0);
        command.env_clear().envs(command::environment(&event, &self.env));

        // A library in this process may have children of its own.
        let others = children::list()?;
        children::adopt_orphans(true)?;
        let status = streams::exchange(command, &mut event, &self.assignments, &mut self.log);
        children::sweep(|child| others.contains(&child))?;
        children::adopt_orphans(false)?;
        self.log.flush();
        if status.is_err() {
            // It was cut short, and what it left in the pipe must not reach the next run.
            let _ = io::copy(&mut &self.assignments, &mut io::sink());
        }
        let status = status?;
        ensure!(status.success(), "the program {}", describe_exit(status));
        Ok(())
    }
}
