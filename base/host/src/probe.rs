//! What this host lets the node do.

use std::{io, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::policy::{Policy, Role};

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
