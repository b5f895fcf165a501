//! DPDK itself, and its one port.

#![expect(unsafe_code, reason = "DPDK is a C library")]

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::{io, ptr, slice};

use rustix::thread::{CpuSet, sched_getaffinity};
use tactus_abi::{Error, Request};
use tactus_packet::{BURST, Frame, Mac};

/// A started port. It lasts as long as the process, which can start DPDK only once.
#[repr(C)]
pub struct Device {
    pool: *mut c_void,
    port: u16,
    /// Its address.
    pub mac: Mac,
}

// SAFETY: a queue may be used by any thread, one at a time, which `&mut` sees to.
unsafe impl Send for Device {}

#[repr(C)]
#[derive(Clone, Copy)]
struct Span {
    start: *mut u8,
    len: usize,
}

type Buffers = [*mut c_void; BURST];
type Spans = [Span; BURST];
const BLANK: (Buffers, Spans) =
    ([ptr::null_mut(); BURST], [Span { start: ptr::null_mut(), len: 0 }; BURST]);

unsafe extern "C" {
    fn rte_eal_init(count: c_int, words: *mut *mut c_char) -> c_int;
    fn rte_pktmbuf_free_bulk(buffers: &mut Buffers, count: c_uint);
    safe fn shim_errno() -> c_int;
    fn shim_start(device: &mut Device) -> c_int;
    fn shim_receive(device: &Device, buffers: &mut Buffers, spans: &mut Spans, most: u16) -> u16;
    fn shim_allocate(device: &Device, buffers: &mut Buffers, spans: &mut Spans, count: u16)
    -> bool;
    fn shim_send(device: &Device, buffers: &mut Buffers, spans: &Spans, count: u16) -> u16;
}

/// The arguments for DPDK's environment layer.
pub fn arguments(request: &Request) -> Result<Vec<String>, Error> {
    let device: String = request.need("device")?;
    let cpus = match request.get::<usize>("cpu")? {
        Some(cpu) => cpu.to_string(),
        None => {
            let allowed = sched_getaffinity(Some(rustix::process::getpid()))?;
            let allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
            allowed.map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(",")
        }
    };
    let is_pci = device.split(',').next().is_some_and(|name| name.contains(':'));
    let choice = if is_pci { &["--allow"][..] } else { &["--no-pci", "--vdev"] };
    // One core of DPDK's own, and no files that a second node or a restart would trip over.
    let lcores = format!("--lcores=0@({cpus})");
    let usual = ["tactus", &lcores, "--no-shconf", "--no-telemetry", "--log-level=notice"];
    let words = usual.into_iter().chain(choice.iter().copied()).chain([&*device]);
    Ok(words.chain(request.all("eal")).map(String::from).collect())
}

impl Device {
    /// It moves the calling thread to DPDK's core.
    pub fn start(arguments: Vec<String>) -> Result<Self, Error> {
        // DPDK keeps pointers to them.
        let words = arguments.into_iter().map(|word| CString::new(word).map(CString::into_raw));
        let words = words.collect::<Result<Vec<_>, _>>()?.leak();
        let failure = |what, errno| {
            format!("{what}: {}; its own words are above", io::Error::from_raw_os_error(errno))
        };
        // SAFETY: there are so many strings, which are never freed.
        if unsafe { rte_eal_init(words.len() as c_int, words.as_mut_ptr()) } < 0 {
            return Err(failure("DPDK cannot start", shim_errno()).into());
        }
        let mut device = Self { pool: ptr::null_mut(), port: 0, mac: Mac::default() };
        // SAFETY: DPDK has started.
        match unsafe { shim_start(&mut device) } {
            0 => Ok(device),
            errno => Err(failure("DPDK cannot use the `device`", errno).into()),
        }
    }

    /// Lends `each` a burst of what has come, and says how many that was.
    pub fn receive(&mut self, mut each: impl FnMut(&[u8])) -> usize {
        let (mut buffers, mut spans) = BLANK;
        // SAFETY: the arrays have room for a burst. Each span is its buffer's bytes, until that is freed.
        unsafe {
            let count = shim_receive(self, &mut buffers, &mut spans, BURST as u16);
            spans[..count.into()]
                .iter()
                .for_each(|span| each(slice::from_raw_parts(span.start, span.len)));
            rte_pktmbuf_free_bulk(&mut buffers, count.into());
            count.into()
        }
    }

    /// Sends some from the front, and says how many.
    pub fn send(&mut self, frames: &[Frame]) -> usize {
        let ((mut buffers, mut spans), count) = (BLANK, frames.len().min(BURST) as u16);
        // SAFETY: the arrays have room for so many. Each span is the room in a buffer that is ours until it is sent.
        unsafe {
            if !shim_allocate(self, &mut buffers, &mut spans, count) {
                return 0;
            }
            for (span, frame) in spans.iter_mut().zip(frames) {
                span.len = frame.write(slice::from_raw_parts_mut(span.start, span.len));
            }
            shim_send(self, &mut buffers, &spans, count).into()
        }
    }
}
