//! Programs that are started once for each event.

mod streams;

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process;

use anyhow::{Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use tactus_host::children;
use tactus_protocol::describe_exit;
use tactus_sandbox::Container;

use crate::event::Current;
use crate::log::Log;
use crate::program::Program;
use crate::segment::Setting;
use crate::{Function, command};

struct Spawn {
    program: Program,
    is_contained: bool,
    /// `$TACTUS_SET`. A named pipe needs no inherited descriptor, and `>` does not truncate it.
    assignments: File,
    log: Log,
    event: Current,
}

pub(crate) fn load(words: &[String], setting: &Setting) -> Result<Box<dyn Function>> {
    let Setting { orders, stage, event, id, .. } = *setting;
    let fifo = orders.scratch.join(format!("set-{id}"));
    mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR).map_err(io::Error::from)?;
    // Open for writing too, so that it never reads as ended between two writers.
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let assignments = rustix::fs::open(&fifo, flags, Mode::empty())?.into();

    let mut program = Program::new(words, setting)?;
    program.env.insert("TACTUS_SET".into(), fifo.display().to_string());
    let (is_contained, log) = (stage.quota.container.is_some(), Log::new(&stage.name));
    Ok(Box::new(Spawn { program, is_contained, assignments, log, event }))
}

impl Function for Spawn {
    fn call(&mut self) -> Result<()> {
        if self.is_contained && !Path::new(Container::PROCESS).exists() {
            // Only a new worker can enter the container that takes its place.
            eprintln!("the container has stopped");
            process::exit(1);
        }
        let mut event = self.event.lock();
        event.render()?;
        let mut command = self.program.command();
        command.process_group(0).envs(command::environment(&event, &self.program.env));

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
