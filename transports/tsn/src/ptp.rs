//! The network's time, which linuxptp's ptp4l keeps: its configuration for gPTP (802.1AS), and asking it how it is.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{fmt, io, process, thread};

use tactus_model::{Ptp, show_time};

/// What ptp4l is to run with. `software` is for an interface that cannot stamp packets itself.
pub fn configuration(ptp: &Ptp, interface: &str, software: bool) -> String {
    let (socket, capable) = (ptp.socket.display(), u8::from(ptp.grandmaster));
    // Software stamps make a cable seem far longer than the standard's 800 ns.
    let (stamps, longest) = if software { ("software", 20_000_000) } else { ("hardware", 800) };
    let follower = match software {
        true => "ptp4l steers the system's clock itself".into(),
        false => format!(
            "and for the system's clock and its TAI offset: phc2sys -a -r{} --transportSpecific=1 -z {socket}",
            if ptp.grandmaster { " -r" } else { "" }
        ),
    };
    format!(
        "# Run: ptp4l -f THIS_FILE
# {follower}
[global]
uds_address {socket}
gmCapable {capable}
priority1 248
priority2 248
time_stamping {stamps}
network_transport L2
delay_mechanism P2P
transportSpecific 0x1
ptp_dst_mac 01:80:C2:00:00:0E
logAnnounceInterval 0
logSyncInterval -3
syncReceiptTimeout 3
neighborPropDelayThresh {longest}
min_neighbor_prop_delay -20000000
assume_two_step 1
path_trace_enabled 1
follow_up_info 1

[{interface}]
"
    )
}

/// How this host's clock is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// It follows this grandmaster, from which it is so many nanoseconds off.
    Follows(String, i64),
    /// It is the grandmaster, with this identity.
    Leads(String),
    /// It hears none.
    Adrift,
    /// ptp4l does not answer, for this reason.
    Silent(String),
}

impl Standing {
    /// Asks ptp4l, which may take a second.
    pub fn read(ptp: &Ptp) -> Self {
        let status = match ask::<50>(ptp, TIME_STATUS) {
            Ok(status) => status,
            Err(error) => return Self::Silent(format!("{}: {error}", ptp.socket.display())),
        };
        let number =
            |at: usize| i64::from_be_bytes(std::array::from_fn(|index| status[at + index]));
        let (offset, last_sync, is_followed) = (number(0), number(8), status[38..42] != [0; 4]);
        let id = format!("{:016x}", number(42));
        let id = format!("{}.{}.{}", &id[..6], &id[6..10], &id[10..]);
        match is_followed {
            true if last_sync != 0 => Self::Follows(id, offset),
            false if ptp.grandmaster => Self::Leads(id),
            _ => Self::Adrift,
        }
    }

    /// Why windows may not line up with those of the rest of the network, given their guard band.
    pub fn trouble(&self, guard: Duration) -> Option<String> {
        match self {
            Self::Follows(_, offset) if u128::from(offset.unsigned_abs()) > guard.as_nanos() => {
                Some(format!(
                    "lost sync: the clock is off by more than the guard band of {}",
                    show_time(guard)
                ))
            }
            Self::Follows(..) | Self::Leads(_) => None,
            Self::Adrift | Self::Silent(_) => Some(format!("lost sync: {self}")),
        }
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Follows(id, offset) => write!(f, "{offset} ns from the grandmaster {id}"),
            Self::Leads(id) => write!(f, "this host is the grandmaster, {id}"),
            Self::Adrift => f.write_str("ptp4l hears no grandmaster"),
            Self::Silent(why) => write!(f, "ptp4l does not answer at {why}"),
        }
    }
}

/// The seconds by which the network's time is ahead of UTC, if it is TAI.
pub fn utc_offset(ptp: &Ptp) -> Option<i64> {
    const IS_TAI: u8 = 1 << 3;
    let [high, low, flags] = ask(ptp, TIME_PROPERTIES).ok()?;
    (flags & IS_TAI != 0).then(|| i16::from_be_bytes([high, low]).into())
}

const TIME_PROPERTIES: u16 = 0x2003;
/// One of linuxptp's own.
const TIME_STATUS: u16 = 0xc000;
/// The length of a management message up to its data (IEEE 1588, clause 15).
const PREAMBLE: usize = 54;

/// Gets the start of a data set.
fn ask<const N: usize>(ptp: &Ptp, id: u16) -> io::Result<[u8; N]> {
    let mut get = [0; PREAMBLE];
    // A management message of gPTP, version 2, to every port, with one TLV that holds only the id.
    get[..4].copy_from_slice(&[0x1d, 2, 0, PREAMBLE as u8]);
    get[32..34].copy_from_slice(&[4, 0x7f]);
    get[34..44].fill(0xff);
    get[48..52].copy_from_slice(&[0, 1, 0, 2]);
    get[52..].copy_from_slice(&id.to_be_bytes());

    let name = format!("tactus-{}-{:?}", process::id(), thread::current().id());
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.connect(&ptp.socket)?;
    socket.send(&get)?;
    let mut answer = [0; 256];
    let len = socket.recv(&mut answer)?;
    let data = answer[..len].get(PREAMBLE..).and_then(<[u8]>::first_chunk);
    let data = data.filter(|_| answer[48..50] == get[48..50] && answer[52..54] == get[52..]);
    data.copied().ok_or_else(|| io::Error::other("it answered something else"))
}
