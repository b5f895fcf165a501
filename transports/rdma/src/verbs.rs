//! rdma-core, behind types that end what they hold, in the right order.

#![expect(
    unsafe_code,
    reason = "rdma-core is a C library, and the device writes to memory by itself"
)]

use std::ffi::{c_int, c_void};
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use rustix::net::SocketAddrAny;

/// What each end says as a connection is made.
pub type Greeting = [u8; 48];
/// It names a connection in an [`Event`].
pub type Id = NonNull<c_void>;

/// A listening address, its device, and one queue for all completions.
#[repr(C)]
#[derive(Default)]
pub struct Port {
    handles: [usize; 5],
    descriptors: [c_int; 2],
    /// That of the address.
    pub number: u16,
}

#[repr(C)]
struct RawEvent {
    id: Id,
    from: [u64; 16],
    greeting: Greeting,
    kind: u8,
}

/// News of a connection.
pub enum Event {
    /// A dial has found its way, and can greet.
    Routed(Id),
    /// Someone has dialled from this address. Dropping the connection refuses them.
    Requested(Connection, SocketAddr, Greeting),
    /// For a dial, with the other end's greeting.
    Established(Id, Greeting),
    /// It has failed or been ended.
    Ended(Id),
}

/// Work that is over.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Completion {
    /// As it was posted.
    pub tag: u64,
    /// The bytes of a message that came.
    pub len: u32,
    /// If not, its connection is broken.
    pub is_sound: bool,
}

#[repr(C)]
struct Work {
    tag: u64,
    start: u64,
    remote: u64,
    len: u32,
    key: u32,
    remote_key: u32,
}

unsafe extern "C" {
    fn shim_open(port: &mut Port, address: *const c_void, depth: c_int) -> c_int;
    fn shim_close(port: &Port);
    fn shim_register(
        port: &Port,
        start: *mut u8,
        len: usize,
        is_remote: bool,
        key: &mut u32,
    ) -> Option<Id>;
    fn ibv_dereg_mr(region: Id) -> c_int;
    fn shim_dial(port: &Port, from: *const c_void, to: *const c_void, tos: u8) -> Option<Id>;
    fn shim_event(port: &Port, event: *mut RawEvent) -> bool;
    fn shim_equip(port: &Port, id: Id, sends: u32, receives: u32) -> c_int;
    fn shim_greet(id: Id, greeting: &Greeting, is_answer: bool) -> c_int;
    fn shim_end(id: Id);
    fn shim_receive(id: Id, work: &Work) -> c_int;
    fn shim_send(id: Id, work: &Work, is_inline: bool) -> c_int;
    fn shim_poll(port: &Port, completions: *mut Completion, most: c_int) -> c_int;
    fn shim_arm(port: &Port, for_all: bool);
    fn shim_hush(port: &Port);
}

fn check(outcome: c_int) -> io::Result<usize> {
    usize::try_from(outcome).map_err(|_| io::Error::from_raw_os_error(-outcome))
}

impl Port {
    /// With room for so many completions.
    pub fn open(address: SocketAddr, depth: usize) -> io::Result<Rc<Self>> {
        let (mut port, address) = (Self::default(), SocketAddrAny::from(address));
        // SAFETY: the address is one of the kernel's, and a port that is half open can be closed.
        check(unsafe { shim_open(&mut port, address.as_ptr().cast(), depth as c_int) })?;
        Ok(port.into())
    }

    /// The first is readable for an [`Event`], and the second once it has been [armed](Self::arm) and has rung.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: they are open for as long as the port is.
        self.descriptors.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// Begins a connection.
    pub fn dial(
        self: &Rc<Self>,
        mut from: SocketAddr,
        to: SocketAddr,
        tos: u8,
    ) -> Option<Connection> {
        from.set_port(0);
        let [from, to] = [from, to].map(SocketAddrAny::from);
        // SAFETY: the port is open, and the addresses are the kernel's.
        let id = unsafe { shim_dial(self, from.as_ptr().cast(), to.as_ptr().cast(), tos) }?;
        Some(Connection { id, port: self.clone(), memory: None, inline: 0 })
    }

    /// The next one, if there is any.
    pub fn event(self: &Rc<Self>) -> Option<Event> {
        loop {
            let mut event = std::mem::MaybeUninit::<RawEvent>::uninit();
            // SAFETY: the port is open, and the shim has written all of the event if it says so.
            let RawEvent { id, from, greeting, kind } =
                unsafe { shim_event(self, event.as_mut_ptr()).then(|| event.assume_init()) }?;
            match kind {
                1 => return Some(Event::Routed(id)),
                2 => {
                    let connection = Connection { id, port: self.clone(), memory: None, inline: 0 };
                    // SAFETY: it is a whole `sockaddr_storage`.
                    let from = unsafe {
                        SocketAddrAny::read(from.as_ptr().cast(), size_of_val(&from) as _)
                    };
                    if let Ok(from) = from.try_into() {
                        return Some(Event::Requested(connection, from, greeting));
                    }
                }
                3 => return Some(Event::Established(id, greeting)),
                4 => return Some(Event::Ended(id)),
                _ => {}
            }
        }
    }

    /// Fills the start of `space` with what is over.
    pub fn poll<'a>(&self, space: &'a mut [Completion]) -> &'a [Completion] {
        // SAFETY: the port is open, and there is room for so many.
        let count = unsafe { shim_poll(self, space.as_mut_ptr(), space.len() as c_int) };
        &space[..check(count).unwrap_or(0)]
    }

    /// Has it ring once for the next message or failure, or `for_all` for any completion.
    pub fn arm(&self, for_all: bool) {
        // SAFETY: the port is open.
        unsafe { shim_arm(self, for_all) }
    }

    /// Takes note that it has rung.
    pub fn hush(&self) {
        // SAFETY: the port is open.
        unsafe { shim_hush(self) }
    }

    /// Lets peers write to memory that the node has lent, at the places that they are told of.
    pub(crate) fn expose(self: &Rc<Self>, memory: *mut [u8]) -> io::Result<Region> {
        self.register(memory, true)
    }

    fn register(self: &Rc<Self>, memory: *mut [u8], is_remote: bool) -> io::Result<Region> {
        let mut key = 0;
        // SAFETY: the port is open. The kernel checks the range, and pins its pages whatever becomes of them.
        let handle =
            unsafe { shim_register(self, memory.cast(), memory.len(), is_remote, &mut key) };
        Ok(Region {
            handle: handle.ok_or_else(io::Error::last_os_error)?,
            key,
            _port: self.clone(),
        })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // SAFETY: every region and connection holds the port, so none is left.
        unsafe { shim_close(self) }
    }
}

/// Memory that the device knows.
pub(crate) struct Region {
    handle: Id,
    pub key: u32,
    _port: Rc<Port>,
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { ibv_dereg_mr(self.handle) };
    }
}

/// What messages are sent from and received in. Its user must leave a range alone while that is posted.
pub struct Memory {
    region: Option<Region>,
    bytes: *mut [u8],
}

impl Memory {
    /// Registers so many bytes.
    pub fn new(port: &Rc<Port>, len: usize) -> io::Result<Rc<Self>> {
        let mut memory = Self { region: None, bytes: Box::into_raw(vec![0; len].into()) };
        memory.region = Some(port.register(memory.bytes, false)?);
        Ok(memory.into())
    }

    fn part(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.bytes.len(), "outside the memory");
        ptr::slice_from_raw_parts_mut(
            self.bytes.cast::<u8>().wrapping_add(range.start),
            range.len(),
        )
    }

    /// Lends out a range that is neither posted nor lent.
    pub fn with<T>(&self, range: Range<usize>, work: impl FnOnce(&mut [u8]) -> T) -> T {
        // SAFETY: it is in bounds, and the caller has it to itself.
        work(unsafe { &mut *self.part(range) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.region = None;
        // SAFETY: it came from a box, and the device no longer knows it.
        drop(unsafe { Box::from_raw(self.bytes) });
    }
}

/// A reliable connection. Once it is dropped, the device touches nothing on its behalf.
pub struct Connection {
    /// Its name in events.
    pub id: Id,
    port: Rc<Port>,
    /// Once it has its queues.
    memory: Option<Rc<Memory>>,
    inline: usize,
}

impl Connection {
    /// Gives it queues of these depths.
    pub fn equip(&mut self, memory: &Rc<Memory>, sends: usize, receives: usize) -> io::Result<()> {
        // SAFETY: both are open.
        self.inline =
            check(unsafe { shim_equip(&self.port, self.id, sends as u32, receives as u32) })?;
        self.memory = Some(memory.clone());
        Ok(())
    }

    /// Connects, or accepts.
    pub fn greet(&self, greeting: &Greeting, is_answer: bool) -> io::Result<()> {
        // SAFETY: it is open.
        check(unsafe { shim_greet(self.id, greeting, is_answer) }).map(drop)
    }

    fn work(&self, tag: u64, range: Range<usize>, (remote, remote_key): (u64, u32)) -> Work {
        let memory = self.memory.as_ref().expect("it has been equipped");
        let (bytes, key) =
            (memory.part(range), memory.region.as_ref().map_or(0, |region| region.key));
        Work { tag, start: bytes.addr() as u64, remote, len: bytes.len() as u32, key, remote_key }
    }

    /// Posts a range for a message to come into.
    pub fn receive(&self, tag: u64, range: Range<usize>) -> io::Result<()> {
        // SAFETY: it has its queues, and holds the memory.
        check(unsafe { shim_receive(self.id, &self.work(tag, range, (0, 0))) }).map(drop)
    }

    /// Posts a range as a message, or to be written `to` an address of the peer's that has that key.
    pub fn send(&self, tag: u64, range: Range<usize>, to: Option<(u64, u32)>) -> io::Result<()> {
        let is_inline = range.len() <= self.inline;
        // SAFETY: it has its queues, and holds the memory.
        check(unsafe {
            shim_send(self.id, &self.work(tag, range, to.unwrap_or_default()), is_inline)
        })
        .map(drop)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and each of its events was acknowledged as it was read.
        unsafe { shim_end(self.id) }
    }
}
