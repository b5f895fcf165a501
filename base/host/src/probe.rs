//! What this host lets the node do.

use std::os::fd::AsFd;
use std::{io, thread};

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::policy::{Policy, Role};

/// Grows the table of descriptors now. The kernel would otherwise do it at each power of two, and
/// stall whichever loop had just accepted a connection for tens of milliseconds.
pub fn reserve_descriptors(any: impl AsFd) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Ok(fcntl_dupfd_cloexec(any, limit.min(1 << 15) as i32 - 1).map(drop)?)
}

/// The findings of one probe, made when the node starts.
#[derive(Debug, Clone, Copy)]
pub struct Host {
    realtime: bool,
}

impl Host {
    /// Takes what the hard limits already allow, then finds out what that is by trying.
    pub fn probe() -> io::Result<Self> {
        for resource in [Resource::Nofile, Resource::Rtprio] {
            let maximum = getrlimit(resource).maximum;
            setrlimit(resource, Rlimit { current: maximum, maximum })?;
        }
        let highest = Policy::Fifo { priority: Role::Supervisor as u8 };
        let trial = thread::Builder::new().spawn(move || highest.apply())?;
        Ok(Self { realtime: matches!(trial.join(), Ok(Ok(()))) })
    }

    /// The real-time policy of `role`, or the ordinary one if this host allows no other.
    pub fn realtime(self, role: Role) -> Policy {
        if self.realtime { Policy::Fifo { priority: role as u8 } } else { Policy::Other }
    }

    /// How to get real-time scheduling, if this host withholds it.
    pub fn remedy(self) -> Option<String> {
        let needed = Role::Supervisor as u8;
        (!self.realtime).then(|| {
            format!(
                "this host denies the node real-time scheduling; to allow it, add \
                 `USER - rtprio {needed}` to /etc/security/limits.conf and log in again, set \
                 `LimitRTPRIO={needed}` in the systemd unit, or start the container with \
                 `--ulimit rtprio={needed}`"
            )
        })
    }
}
