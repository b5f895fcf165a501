//! An ordinary thread on each core, which shows whether ordinary threads still get to run there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use tactus_host::{cpus_of, pin};

pub(crate) struct Canaries(Vec<(thread::Thread, Arc<AtomicBool>)>);

impl Canaries {
    /// One for each core on which the node's ordinary threads may run. An isolated core has none,
    /// as it has no ordinary thread to protect.
    pub fn release() -> io::Result<Self> {
        let release = |cpu| {
            let (called, (tell, told)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
            let heard = called.clone();
            let canary = thread::Builder::new().stack_size(64 << 10).spawn(move || {
                let _ = tell.send(pin(None, &[cpu]));
                // From here on it takes no lock, which the watchdog could find itself waiting for.
                loop {
                    thread::park();
                    heard.store(false, Relaxed);
                }
            })?;
            told.recv().map_err(io::Error::other)??;
            Ok((canary.thread().clone(), called))
        };
        cpus_of(None)?.into_iter().map(release).collect::<io::Result<_>>().map(Self)
    }

    pub fn call(&self) {
        for (canary, called) in &self.0 {
            called.store(true, Relaxed);
            canary.unpark();
        }
    }

    pub fn have_answered(&self) -> bool {
        !self.0.iter().any(|(_, called)| called.load(Relaxed))
    }
}
