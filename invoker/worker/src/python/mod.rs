//! Functions in a warm Python interpreter. It is a child that maps the arena too, so only places
//! and small outputs cross the pipes. `host.py` is the other side.

use std::fs;
use std::io::{self, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Child;

use anyhow::{Context, Result, bail};
use tactus_protocol::describe_exit;

use crate::Function;
use crate::event::{Current, Event};
use crate::program::{Program, is_running};
use crate::segment::Setting;

/// What the interpreter asks. Each comes with a number and two strings.
const DONE: u64 = 0;
const FAIL: u64 = 1;
const SET: u64 = 2;
const FORWARD: u64 = 3;
const WRITE: u64 = 4;
/// These are answered with a place in the arena.
const INPUT: u64 = 5;
const PART: u64 = 6;
const EDIT: u64 = 7;
const OUTPUT: u64 = 8;

/// As a length: there are no such bytes, or none yet.
const NOTHING: u64 = u64::MAX;

struct Python {
    program: Program,
    arena: OwnedFd,
    /// One that has died is replaced for the next event.
    interpreter: Option<Interpreter>,
    event: Current,
}

struct Interpreter {
    child: Child,
    to: PipeWriter,
    from: BufReader<PipeReader>,
    strings: [Vec<u8>; 2],
}

pub(crate) fn load(handler: &str, setting: &Setting) -> Result<Box<dyn Function>> {
    let host = setting.orders.scratch.join(format!("tactus-{}.py", setting.id));
    fs::write(&host, include_str!("host.py"))?;
    let program =
        Program::new(&["python3".into(), host.display().to_string(), handler.into()], setting)?;
    let arena = setting.arena.try_clone_to_owned()?;
    let interpreter = Some(Interpreter::start(&program, &arena)?);
    Ok(Box::new(Python { program, arena, interpreter, event: setting.event }))
}

impl Function for Python {
    fn call(&mut self) -> Result<()> {
        let is_alive = |it: &mut Interpreter| is_running(&mut it.child);
        let mut interpreter = match self.interpreter.take_if(is_alive) {
            Some(interpreter) => interpreter,
            None => Interpreter::start(&self.program, &self.arena)?,
        };
        if interpreter.handle(&mut self.event.lock()).is_err() {
            bail!("the interpreter {}", interpreter.end()?);
        }
        self.interpreter = Some(interpreter);
        Ok(())
    }

    fn stop(&mut self) {
        if let Some(Interpreter { mut child, to, .. }) = self.interpreter.take() {
            drop(to);
            let _ = child.wait();
        }
    }
}

impl Interpreter {
    /// Returns once it has imported the function.
    fn start(program: &Program, arena: &OwnedFd) -> Result<Self> {
        let ((its_input, to), (from, its_output)) = (io::pipe()?, io::pipe()?);
        // Unlike the originals, these outlast an `exec`.
        let [arena, input, output] =
            [arena.as_fd(), its_input.as_fd(), its_output.as_fd()].map(rustix::io::dup);
        let inherited = [arena?, input?, output?];
        let child =
            program.command().args(inherited.iter().map(|fd| fd.as_raw_fd().to_string())).spawn();
        drop((inherited, its_input, its_output));
        let child = child.context("cannot start `python3`")?;
        let mut interpreter =
            Self { child, to, from: BufReader::new(from), strings: Default::default() };
        match interpreter.receive() {
            Ok((DONE, _)) => Ok(interpreter),
            Ok(_) => {
                let why = String::from_utf8_lossy(&interpreter.strings[0]).into_owned();
                interpreter.end()?;
                bail!("cannot import the function: {why}")
            }
            Err(_) => bail!("as it started, the interpreter {}", interpreter.end()?),
        }
    }

    /// An error means that it is gone, or makes no sense.
    fn handle(&mut self, event: &mut Event) -> io::Result<()> {
        let base = event.base();
        let place = |bytes: Option<&[u8]>| match bytes {
            None => [0, NOTHING],
            Some([]) => [0, 0],
            Some(bytes) => [(bytes.as_ptr().addr() - base) as u64, bytes.len() as u64],
        };
        let input = place((!event.is_unrendered()).then(|| event.input()));
        let may_edit = !event.is_unrendered() && !event.must_keep_input();
        self.send([input, place(Some(event.attributes())), [may_edit.into(), 0]].as_flattened())?;
        loop {
            let (call, number) = self.receive()?;
            let [first, second] = &self.strings;
            match call {
                DONE => return Ok(()),
                FAIL => event.fail(first),
                SET => event.set(first, second),
                FORWARD => event.forward(),
                WRITE => drop(event.insist(|event| event.write(first))),
                INPUT => {
                    event.insist(|event| event.render().map(drop));
                    self.send(&place(Some(event.input())))?;
                }
                PART => self.send(&place(event.part(first)))?,
                EDIT => self.send(&place(Some(event.edit())))?,
                OUTPUT => self.send(&place(event.output(number as usize).map(|bytes| &*bytes)))?,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn send(&mut self, words: &[u64]) -> io::Result<()> {
        self.to.write_all(&Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())))
    }

    fn receive(&mut self) -> io::Result<(u64, u64)> {
        let mut head = [[0; 8]; 4];
        self.from.read_exact(head.as_flattened_mut())?;
        let [call, number, lens @ ..] = head.map(u64::from_ne_bytes);
        for (string, len) in self.strings.iter_mut().zip(lens) {
            string.clear();
            (&mut self.from).take(len).read_to_end(string)?;
        }
        Ok((call, number))
    }

    /// Says how it ended. One that was exiting already keeps its status.
    fn end(mut self) -> io::Result<String> {
        self.child.kill()?;
        self.child.wait().map(describe_exit)
    }
}
