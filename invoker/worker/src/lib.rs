//! The process that runs user code, one event at a time. The node never does: a crash, a timeout
//! and an upgrade all have the same remedy, which is to replace this process.

mod blocks;
mod command;
mod dlf;
mod elf;
mod event;
mod json;
mod lambda;
mod log;
mod packages;
mod port;
mod program;
mod python;
mod segment;
mod spawn;
mod wasm;

use std::os::fd::AsFd;
use std::sync::Mutex;

use anyhow::Result;
use tactus_protocol::{News, Orders, Serve, Socket};
use tactus_shm::{Mapping, Shared};

use crate::event::{Current, Event};
use crate::port::Port;
use crate::segment::Segment;
#[cfg(feature = "fuzzing")]
pub use crate::wasm::fuzzing;

/// A loaded stage, of any kind.
trait Function {
    /// Handles the current event. The error is for the caller to read.
    fn call(&mut self) -> Result<()>;

    /// Runs the stop hook, if there is one.
    fn stop(&mut self) {}
}

/// Carries out the orders that wait on standard input.
pub fn run() -> Result<()> {
    rustix::thread::set_name(c"tactus-worker")?;
    let node = Socket::take_stdin()?;
    let outcome = match node.receive()? {
        (Orders::Compile(modules), []) => modules.iter().try_for_each(wasm::compile).map(|()| None),
        (Orders::Install(all), []) => all.iter().try_for_each(packages::install).map(|()| None),
        (Orders::Serve(orders), []) => load(*orders, &node).map(Some),
    };
    match outcome {
        Ok(segment) => {
            node.send(&News::Ready, &[])?;
            drop(node);
            segment.into_iter().for_each(Segment::serve);
        }
        Err(error) => {
            node.send(&News::Failed(format!("{error:#}").chars().take(8192).collect()), &[])?;
        }
    }
    Ok(())
}

fn load(orders: Serve, node: &Socket) -> Result<Segment> {
    log::hold_pipe()?;

    let ((), [file, link, doorbell]) = node.receive()?;
    // Functions keep pointers to these for as long as the process lives.
    let port = Box::leak(Box::new(Port::new(Shared::open(link)?, doorbell)));
    let arena = Mapping::open(&file)?;
    if orders.reserve {
        arena.lock_reserve();
        tactus_host::lock_stack();
    }
    let event = Event::new(arena, port, orders.plan.clone());
    Segment::load(orders, port, file.as_fd(), Current(Box::leak(Box::new(Mutex::new(event)))))
}
