//! A child process that cannot outlive its test.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

/// It is killed when this is dropped, or the test's process dies.
pub struct Daemon {
    /// The process.
    pub child: Child,
    _parent: mpsc::Sender<()>,
}

impl Daemon {
    /// Starts it.
    pub fn spawn(mut command: Command) -> Self {
        // Only code in the child can ask for a signal at its parent's death.
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        // That signal comes when the parent *thread* ends, so each daemon has one of its own.
        let ((started, child), (parent, dropped)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let child = command.spawn().map_err(|error| format!("{command:?}: {error}"));
            drop((command, started.send(child)));
            let _ = dropped.recv();
        });
        let child = child.recv().expect("the thread answers");
        let child =
            child.unwrap_or_else(|error| panic!("cannot start {error}; see tests/setup.sh"));
        Self { child, _parent: parent }
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a child takes signals");
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
