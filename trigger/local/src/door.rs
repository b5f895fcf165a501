//! The socket at which programs attach.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, accept_with, bind, connect, listen,
    socket_with,
};
use tactus_attach::{Hello, VERSION, Welcome, with_short_path};
use tactus_shm::Socket;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

const MAX_ATTACHED: usize = 128;
const PATIENCE: Duration = Duration::from_secs(5);
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Its owner and its group may use it.
pub struct Door(AsyncFd<OwnedFd>);

/// A program that has said what it wants.
pub struct Visitor {
    /// What it said.
    pub hello: Hello,
    pub(crate) socket: Socket,
    pub(crate) place: Option<OwnedSemaphorePermit>,
}

impl Door {
    /// Takes the place of a socket that a node left behind, but of nothing else.
    pub fn open(path: &Path) -> io::Result<Self> {
        let new = || socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None);
        let listener = with_short_path(path, |short| {
            let (address, listener) = (SocketAddrUnix::new(&short)?, new()?);
            let is_socket =
                fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
            if is_socket && connect(new()?, &address) == Err(rustix::io::Errno::CONNREFUSED) {
                fs::remove_file(path)?;
            }
            bind(&listener, &address)?;
            Ok(listener)
        })?;
        fs::set_permissions(path, Permissions::from_mode(0o660))?;
        listen(&listener, MAX_ATTACHED as i32)?;
        tactus_host::watch(listener, Interest::READABLE).map(Self)
    }

    /// Calls `admit` with each program that comes.
    pub async fn serve(self, admit: impl Fn(Visitor) + Clone + 'static) {
        let places = Arc::new(Semaphore::new(MAX_ATTACHED));
        loop {
            match self.0.async_io(Interest::READABLE, |door| Ok(accept_with(door, FLAGS)?)).await {
                Ok(socket) => {
                    drop(spawn_local(greet(socket.into(), places.clone(), admit.clone())));
                }
                // Out of descriptors, most likely. Trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(10)).await,
            }
        }
    }
}

async fn greet(socket: Socket, places: Arc<Semaphore>, admit: impl Fn(Visitor)) -> io::Result<()> {
    let socket = tactus_host::watch(socket, Interest::READABLE)?;
    let said =
        socket.async_io(Interest::READABLE, |socket| socket.receive_within::<Hello, 0>(4096));
    let (hello, []) = timeout(PATIENCE, said).await??;
    let visitor =
        Visitor { hello, socket: socket.into_inner(), place: places.try_acquire_owned().ok() };
    if visitor.hello.version != VERSION {
        visitor.refuse(
            400,
            format!("the node speaks version {VERSION}; build the program with its client"),
        );
    } else if visitor.place.is_none() {
        visitor.refuse(503, format!("the node has its limit of {MAX_ATTACHED} attachments"));
    } else {
        admit(visitor);
    }
    Ok(())
}

impl Visitor {
    /// Sends it away.
    pub fn refuse(self, status: u16, why: String) {
        // It may have gone already.
        let _ = self.socket.send(&Welcome::Err((status, why)), &[]);
    }
}
