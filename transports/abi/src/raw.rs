//! The types of `include/tactus_adapter.h`.

#![expect(missing_docs, reason = "the header has the documentation")]
#![expect(unsafe_code, reason = "C passes bytes as a pointer and a length")]

use std::ffi::{c_char, c_int, c_void};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

pub const VERSION: u32 = 1;
pub const SMALL_FRAME: usize = 16 << 10;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Address {
    pub ip: [u8; 16],
    pub port: u16,
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { ip: ip.octets(), port: address.port() }
    }
}

impl From<Address> for SocketAddr {
    fn from(Address { ip, port }: Address) -> Self {
        Self::new(Ipv6Addr::from(ip).to_canonical(), port)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len() }
    }
}

impl Bytes {
    /// # Safety
    ///
    /// The bytes must stay where they are, unchanged, for `'a`.
    pub unsafe fn get<'a>(self) -> &'a [u8] {
        // C may give NULL for no bytes.
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the caller says so.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Datagram {
    pub peer: Address,
    pub bytes: Bytes,
}

#[repr(C)]
pub struct Opening {
    pub settings: *const *const c_char,
    pub secret: [u8; 32],
    pub address: Address,
    pub descriptors: [c_int; 4],
    pub error: [u8; 512],
}

#[repr(C)]
pub struct Berth {
    pub start: *mut u8,
    pub ticket: u64,
    pub region: u64,
    pub capacity: usize,
}

#[repr(C)]
pub struct Node {
    pub datagram: unsafe extern "C" fn(*mut Node, &Datagram),
    pub change: unsafe extern "C" fn(*mut Node, &Address, bool),
    pub frame: unsafe extern "C" fn(*mut Node, &Address, Bytes, Bytes, u64),
    pub berth: unsafe extern "C" fn(*mut Node, Bytes, usize) -> Berth,
    pub release: unsafe extern "C" fn(*mut Node, u64),
}

pub type End = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Adapter {
    pub version: u32,
    pub open: Option<unsafe extern "C" fn(&mut Opening) -> End>,
    pub set_qos: Option<unsafe extern "C" fn(End, u8, u32) -> c_int>,
    pub poll: Option<unsafe extern "C" fn(End, u32, *mut Node) -> bool>,
    pub close: Option<unsafe extern "C" fn(End)>,
    pub send_datagrams: Option<unsafe extern "C" fn(End, *const Datagram, usize) -> usize>,
    pub connect: Option<unsafe extern "C" fn(End, &Address)>,
    pub send_frame: Option<unsafe extern "C" fn(End, &Address, Bytes, *const Bytes, usize, u64)>,
    pub forget: Option<unsafe extern "C" fn(End, u64)>,
}
