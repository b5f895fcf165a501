//! One keep-alive socket, with at most one request on it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::reply::{Reader, Reply, invalid};

/// A request on its way.
struct Exchange {
    number: u64,
    written: usize,
    reader: Reader,
}

pub(crate) struct Connection {
    socket: OwnedFd,
    key: u64,
    writing: bool,
    exchange: Option<Exchange>,
}

impl Connection {
    /// Waits until the server has taken the connection.
    pub fn open(address: SocketAddr, patience: Duration) -> io::Result<OwnedFd> {
        let stream = TcpStream::connect_timeout(&address, patience)?;
        stream.set_nonblocking(true)?;
        Ok(stream.into())
    }

    /// Does not wait, so the schedule goes on. The first write finds out how it went.
    pub fn reopen(address: SocketAddr) -> io::Result<OwnedFd> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }

    /// Level-triggered, so one read a wake-up is enough, with no second to find the socket empty.
    pub fn watch(socket: OwnedFd, poller: &OwnedFd, slot: usize) -> io::Result<Self> {
        net::sockopt::set_tcp_nodelay(&socket, true)?;
        let key = slot as u64;
        epoll::add(poller, &socket, EventData::new_u64(key), EventFlags::IN)?;
        Ok(Self { socket, key, writing: false, exchange: None })
    }

    pub fn begin(&mut self, number: u64) {
        self.exchange = Some(Exchange { number, written: 0, reader: Reader::default() });
    }

    /// The number of the request that it carries.
    pub fn number(&self) -> Option<u64> {
        self.exchange.as_ref().map(|exchange| exchange.number)
    }

    /// Writes what fits of the rest of `request`. True if this call wrote its first byte.
    pub fn write(&mut self, request: &[u8], poller: &OwnedFd) -> io::Result<bool> {
        let Some(exchange) = &mut self.exchange else { return Ok(false) };
        let before = exchange.written;
        match net::send(&self.socket, &request[before..], SendFlags::NOSIGNAL) {
            Ok(count) => exchange.written += count,
            Err(Errno::AGAIN) => {}
            Err(error) => return Err(error.into()),
        }
        let writing = exchange.written < request.len();
        if writing != self.writing {
            // A socket is nearly always writable, so to ask for longer than needed would be to spin.
            let more = if writing { EventFlags::OUT } else { EventFlags::empty() };
            epoll::modify(
                poller,
                &self.socket,
                EventData::new_u64(self.key),
                EventFlags::IN | more,
            )?;
            self.writing = writing;
        }
        Ok(before == 0 && exchange.written > 0)
    }

    /// Reads once, and returns the reply if that completed it.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<Reply>> {
        let count = match net::recv(&self.socket, &mut *buffer, RecvFlags::empty()) {
            Err(Errno::AGAIN) => return Ok(None),
            other => other?.0,
        };
        let exchange = self.exchange.as_mut().ok_or_else(|| invalid("something unasked"))?;
        let Some(reply) = exchange.reader.feed(&buffer[..count])? else { return Ok(None) };
        self.exchange = None;
        // After an early refusal, the server would take the next request for the rest of this one.
        Ok(Some(Reply { keep_alive: reply.keep_alive && !self.writing, ..reply }))
    }
}
