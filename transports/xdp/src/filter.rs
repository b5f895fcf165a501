//! Putting `filter.c` on an interface, through libbpf.

#![expect(unsafe_code, reason = "libbpf is a C library")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};

type Handle = NonNull<c_void>;

unsafe extern "C" {
    fn bpf_object__open_mem(bytes: *const u8, len: usize, options: *const c_void)
    -> Option<Handle>;
    fn bpf_object__load(object: Handle) -> c_int;
    fn bpf_object__close(object: Handle);
    fn bpf_object__find_program_by_name(object: Handle, name: *const c_char) -> Option<Handle>;
    fn bpf_object__find_map_fd_by_name(object: Handle, name: *const c_char) -> c_int;
    fn bpf_map_update_elem(map: c_int, key: &u32, value: *const u32, flags: u64) -> c_int;
    fn bpf_program__attach_xdp(program: Handle, interface: c_int) -> Option<Handle>;
    fn bpf_link__destroy(link: Handle) -> c_int;
}

/// Turns a negative errno into an error.
pub fn check(outcome: c_int) -> io::Result<()> {
    if outcome < 0 { Err(io::Error::from_raw_os_error(-outcome)) } else { Ok(()) }
}

/// The kernel takes it off the interface when this is dropped, or the process dies.
pub struct Filter {
    object: Handle,
    link: Option<Handle>,
}

impl Filter {
    pub fn attach(interface: u32, address: Ipv4Addr, queue: u32) -> io::Result<Self> {
        // Copied, as an ELF file must be aligned.
        let code = include_bytes!(concat!(env!("OUT_DIR"), "/filter.o")).to_vec();
        let made = |handle: Option<Handle>| handle.ok_or_else(io::Error::last_os_error);
        // SAFETY: the code outlives the loading, and each handle is one that libbpf has just returned.
        unsafe {
            let object = made(bpf_object__open_mem(code.as_ptr(), code.len(), ptr::null()))?;
            let mut filter = Self { object, link: None };
            check(bpf_object__load(object))?;
            filter.set(c"place", 0, [u32::from_ne_bytes(address.octets()), queue])?;
            let program = made(bpf_object__find_program_by_name(object, c"tactus".as_ptr()))?;
            filter.link = Some(made(bpf_program__attach_xdp(program, interface.cast_signed()))?);
            Ok(filter)
        }
    }

    /// Sends a port's datagrams to a socket, until that is closed.
    pub fn steer(&self, port: u16, socket: BorrowedFd) -> io::Result<()> {
        self.set(c"sockets", port.into(), [socket.as_raw_fd().cast_unsigned(), 0])
    }

    fn set(&self, map: &CStr, key: u32, value: [u32; 2]) -> io::Result<()> {
        // SAFETY: the object is loaded, and no map of it has a longer value.
        check(unsafe {
            bpf_map_update_elem(
                bpf_object__find_map_fd_by_name(self.object, map.as_ptr()),
                &key,
                value.as_ptr(),
                0,
            )
        })
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        // SAFETY: neither is used again.
        unsafe {
            self.link.map(|link| bpf_link__destroy(link));
            bpf_object__close(self.object);
        }
    }
}
