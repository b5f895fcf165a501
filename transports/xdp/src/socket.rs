//! AF_XDP sockets on one queue of an interface, and the memory that they share, through libxdp.
//!
//! Each chunk of that memory is in one place at a time: on one ring, in the list of free ones, or with the code that has
//! just taken it from there. That is why its bytes may be read or written then.

#![expect(unsafe_code, reason = "libxdp is a C library, and its rings are shared with the kernel")]

use std::ffi::{CString, c_char, c_int, c_void};
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{io, ptr, slice};

use libc::xdp_desc;
use priority_inheriting_lock::PriorityInheritingLock;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::net::netdevice::name_to_index;
use rustix::net::{SendFlags, send};
use tactus_packet::{BURST, Frame, Mac};

use crate::filter::{Filter, check};

const CHUNK: usize = 2048;
/// A socket holds at most a quarter of the chunks for receiving, so a class that stalls starves no other.
const RECEIVING: (u32, u32) = (8192, 2048);
const SENDING: (u32, u32) = (1024, 256);
const SIZE: usize = (RECEIVING.0 + SENDING.0) as usize * CHUNK;

/// libxdp's view of a ring, which must not move.
#[repr(C)]
#[derive(Default)]
struct Ring([u32; 4], [usize; 4]);

/// The sizes of the fill ring, the ring of what is done and a chunk; the headroom; flags.
#[repr(C)]
struct UmemConfig([u32; 5]);
/// The sizes of its two rings, and flags for libxdp, XDP and `bind`.
#[repr(C)]
struct SocketConfig([u32; 4], u16);
const NO_PROGRAM: u32 = 1;

unsafe extern "C" {
    fn xsk_umem__create(
        umem: &mut *mut c_void,
        area: *mut u8,
        size: u64,
        fill: *mut Ring,
        done: *mut Ring,
        config: &UmemConfig,
    ) -> c_int;
    fn xsk_umem__delete(umem: *mut c_void) -> c_int;
    fn xsk_socket__create(
        socket: &mut *mut c_void,
        interface: *const c_char,
        queue: u32,
        umem: *mut c_void,
        rx: *mut Ring,
        tx: *mut Ring,
        config: &SocketConfig,
    ) -> c_int;
    fn xsk_socket__delete(socket: *mut c_void);
    fn xsk_socket__fd(socket: *mut c_void) -> c_int;
    fn xsk_prod_nb_free(ring: &mut Ring, wanted: u32) -> u32;
    fn xsk_ring_prod__reserve(ring: &mut Ring, count: u32, first: &mut u32) -> u32;
    fn xsk_ring_prod__submit(ring: &mut Ring, count: u32);
    fn xsk_ring_prod__fill_addr(ring: &mut Ring, index: u32) -> *mut u64;
    fn xsk_ring_prod__tx_desc(ring: &mut Ring, index: u32) -> *mut xdp_desc;
    fn xsk_ring_cons__peek(ring: &mut Ring, most: u32, first: &mut u32) -> u32;
    fn xsk_ring_cons__release(ring: &mut Ring, count: u32);
    fn xsk_ring_cons__comp_addr(ring: &mut Ring, index: u32) -> *mut u64;
    fn xsk_ring_cons__rx_desc(ring: &mut Ring, index: u32) -> *mut xdp_desc;
}

type Entry<T> = unsafe extern "C" fn(&mut Ring, u32) -> *mut T;

impl Ring {
    /// Adds entries that it has room for. It must be set up, and `entry` be for its kind.
    unsafe fn produce<T>(&mut self, entry: Entry<T>, items: impl ExactSizeIterator<Item = T>) {
        let (count, mut first) = (items.len() as u32, 0);
        // SAFETY: the entries that were reserved are ours until they are submitted.
        unsafe {
            assert_eq!(xsk_ring_prod__reserve(self, count, &mut first), count, "the ring has room");
            (0..).zip(items).for_each(|(n, item)| entry(self, first.wrapping_add(n)).write(item));
            xsk_ring_prod__submit(self, count);
        }
    }

    /// Takes up to `most` entries. It must be set up, and `entry` be for its kind.
    unsafe fn consume<T>(&mut self, entry: Entry<T>, most: u32, mut each: impl FnMut(T)) {
        let mut first = 0;
        // SAFETY: the entries that were peeked at are ours until they are released.
        unsafe {
            let count = xsk_ring_cons__peek(self, most, &mut first);
            (0..count).for_each(|n| each(entry(self, first.wrapping_add(n)).read()));
            xsk_ring_cons__release(self, count);
        }
    }
}

/// One queue of an interface.
pub struct Queue {
    interface: CString,
    number: u32,
    memory: *mut u8,
    /// The lock lends its holder the priority of whoever waits, and is held for one burst of addresses at most.
    shared: PriorityInheritingLock<Box<Shared>>,
}

struct Shared {
    umem: *mut c_void,
    filter: Option<Filter>,
    fill: Ring,
    done: Ring,
    /// Chunks for sending.
    free: Vec<u64>,
}

// SAFETY: what libxdp and libbpf keep is touched under the lock, and a chunk only by its holder.
unsafe impl Send for Queue {}
// SAFETY: likewise.
unsafe impl Sync for Queue {}

impl Queue {
    pub fn new(interface: &str, number: u32) -> io::Result<Self> {
        let (interface, access) = (CString::new(interface)?, ProtFlags::READ | ProtFlags::WRITE);
        let chunk = |number: u32| u64::from(number) * CHUNK as u64;
        let free = (RECEIVING.0..RECEIVING.0 + SENDING.0).map(chunk).collect();
        let (fill, done) = Default::default();
        let shared = Box::new(Shared { umem: ptr::null_mut(), filter: None, fill, done, free });
        // The kernel can hand a chunk over before it frees its place in the fill ring, which so needs room to spare.
        let config = UmemConfig([2 * RECEIVING.0, SENDING.0, CHUNK as u32, 0, 0]);
        // SAFETY: the mapping is new, and outlasts libxdp's use of it. The rings are boxed, and have room for their chunks.
        unsafe {
            let memory = mmap_anonymous(ptr::null_mut(), SIZE, access, MapFlags::PRIVATE)?.cast();
            let mut queue =
                Self { interface, number, memory, shared: PriorityInheritingLock::new(shared) };
            let Shared { umem, fill, done, .. } = &mut **queue.shared.get_mut();
            check(xsk_umem__create(umem, memory, SIZE as u64, fill, done, &config))?;
            fill.produce(xsk_ring_prod__fill_addr, (0..RECEIVING.0).map(chunk));
            Ok(queue)
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: each socket holds the queue, so none is left. libxdp takes NULL for no memory.
        unsafe {
            xsk_umem__delete(self.shared.get_mut().umem);
            let _ = munmap(self.memory.cast(), SIZE);
        }
    }
}

/// The kernel gives it the driver's own buffers where the driver can, and else copies.
pub struct Socket {
    queue: Arc<Queue>,
    handle: *mut c_void,
    /// For receiving, and for sending.
    rings: Box<(Ring, Ring)>,
    pub mac: Mac,
}

impl Socket {
    /// It gets the datagrams for `address` that come in on the queue.
    pub fn open(queue: Arc<Queue>, address: SocketAddrV4) -> io::Result<Self> {
        let (mut handle, mut rings) = (ptr::null_mut(), Box::<(Ring, Ring)>::default());
        let config = SocketConfig([RECEIVING.1, SENDING.1, NO_PROGRAM, 0], 0);
        let (name, (rx, tx)) = (&queue.interface, &mut *rings);
        let (index, mac) = identify(name)?;
        // SAFETY: the memory is registered, the lock is held, and the rings are boxed.
        check(unsafe {
            xsk_socket__create(
                &mut handle,
                name.as_ptr(),
                queue.number,
                queue.shared.lock().umem,
                rx,
                tx,
                &config,
            )
        })?;
        let socket = Self { queue: queue.clone(), handle, rings, mac };
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
        let mut shared = queue.shared.lock();
        let filter = match &mut shared.filter {
            Some(filter) => filter,
            none => none.insert(Filter::attach(index, *address.ip(), queue.number)?),
        };
        filter.steer(address.port(), socket.as_fd())?;
        Ok(socket)
    }

    /// Lends `each` a burst of what has come, and says how many that was.
    pub fn receive(&mut self, mut each: impl FnMut(&[u8])) -> usize {
        let (memory, mut chunks, mut count) = (self.queue.memory, [0; BURST], 0);
        // SAFETY: the rings are set up, the kernel names only bytes in a chunk, and the fill ring has room for all of them.
        unsafe {
            self.rings.0.consume(xsk_ring_cons__rx_desc, BURST as u32, |frame| {
                each(slice::from_raw_parts(memory.add(frame.addr as usize), frame.len as usize));
                (chunks[count], count) = (frame.addr & !(CHUNK as u64 - 1), count + 1);
            });
            if count > 0 {
                self.queue
                    .shared
                    .lock()
                    .fill
                    .produce(xsk_ring_prod__fill_addr, chunks[..count].iter().copied());
            }
        }
        count
    }

    /// Puts some from the front in the ring, and says how many.
    pub fn send(&mut self, frames: &[Frame]) -> usize {
        let (memory, ring, mut chunks) = (self.queue.memory, &mut self.rings.1, [0; BURST]);
        // SAFETY: the rings are set up, the sending ring has room for `count`, and the chunks were free.
        unsafe {
            let room = xsk_prod_nb_free(ring, BURST as u32) as usize;
            let mut shared = self.queue.shared.lock();
            let Shared { done, free, .. } = &mut **shared;
            done.consume(xsk_ring_cons__comp_addr, SENDING.0, |chunk| free.push(chunk));
            let count = frames.len().min(BURST).min(room).min(free.len());
            chunks
                .iter_mut()
                .zip(free.drain(free.len() - count..))
                .for_each(|(slot, chunk)| *slot = chunk);
            drop(shared);
            let write = |(&addr, frame): (&u64, &Frame)| {
                let len = frame.write(slice::from_raw_parts_mut(memory.add(addr as usize), CHUNK));
                xdp_desc { addr, len: len as u32, options: 0 }
            };
            ring.produce(xsk_ring_prod__tx_desc, chunks[..count].iter().zip(frames).map(write));
            count
        }
    }

    /// Has the kernel send what is in the ring, and says whether it may have left some.
    pub fn kick(&self) -> bool {
        // When it copies, it sends one burst at a call, and stops at a frame that the driver has no room for or drops.
        matches!(send(self, &[], SendFlags::DONTWAIT), Err(Errno::AGAIN | Errno::BUSY))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until the socket is deleted.
        unsafe { BorrowedFd::borrow_raw(xsk_socket__fd(self.handle)) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        while self.receive(|_| {}) > 0 {}
        let _held = self.queue.shared.lock();
        // SAFETY: it is not used again.
        unsafe { xsk_socket__delete(self.handle) };
    }
}

/// An interface's index and address.
fn identify(name: &CString) -> io::Result<(u32, Mac)> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let index = name_to_index(&socket, &name.to_string_lossy())?;
    // SAFETY: zero is a value of the structure. The name fits, as it has an index, and the kernel fills in the address.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request
            .ifr_name
            .iter_mut()
            .zip(name.as_bytes())
            .for_each(|(slot, &byte)| *slot = byte as c_char);
        if libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFHWADDR, &raw mut request) < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((index, std::array::from_fn(|n| request.ifr_ifru.ifru_hwaddr.sa_data[n] as u8)))
    }
}
