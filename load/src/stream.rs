//! A socket that never blocks, with or without TLS.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustls::ClientConnection;

use crate::plan::Tls;

pub(crate) struct Stream {
    socket: TcpStream,
    session: Option<Box<ClientConnection>>,
}

impl Stream {
    /// Waits until the server has taken the connection, and for any handshake.
    pub fn open(address: SocketAddr, tls: Option<&Tls>, patience: Duration) -> io::Result<Self> {
        let mut stream = Self::new(TcpStream::connect_timeout(&address, patience)?, tls)?;
        if let Some(session) = &mut stream.session {
            stream.socket.set_read_timeout(Some(patience))?;
            while session.is_handshaking() {
                ready(session.complete_io(&mut stream.socket))?.ok_or(ErrorKind::TimedOut)?;
            }
        }
        stream.socket.set_nonblocking(true)?;
        Ok(stream)
    }

    /// Does not wait, so the schedule goes on. The first write finds out how it went.
    pub fn reopen(address: SocketAddr, tls: Option<&Tls>) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Self::new(socket.into(), tls),
            Err(error) => Err(error.into()),
        }
    }

    fn new(socket: TcpStream, tls: Option<&Tls>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let begin = |tls: &Tls| ClientConnection::new(tls.config.clone(), tls.name.clone());
        let session = tls.map(begin).transpose().map_err(io::Error::other)?;
        Ok(Self { socket, session: session.map(Box::new) })
    }

    /// Takes what fits of `bytes`. Returns how many that is, and whether the socket is full.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<(usize, bool)> {
        let Some(session) = &mut self.session else {
            let count = ready(self.socket.write(bytes))?.unwrap_or(0);
            return Ok((count, count < bytes.len()));
        };
        let mut count = 0;
        loop {
            count += session.writer().write(&bytes[count..])?;
            if !session.wants_write() {
                return Ok((count, false));
            }
            if ready(session.write_tls(&mut self.socket))?.is_none() {
                return Ok((count, true));
            }
        }
    }

    /// Whether TLS has something of its own to send, as it does in a handshake.
    pub fn has_unsent(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.wants_write())
    }

    /// Reads the socket once, and gives `take` what came. An empty piece is the end of the stream.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(count) = ready(self.socket.read(buffer))? else { return Ok(()) };
        let mut received = &buffer[..count];
        let Some(session) = self.session.as_mut().filter(|_| count > 0) else {
            return take(received);
        };
        while !received.is_empty() {
            session.read_tls(&mut received)?;
            session.process_new_packets().map_err(io::Error::other)?;
            let mut plain = session.reader();
            while let Some(piece) = ready(plain.fill_buf())? {
                let length = piece.len();
                take(piece)?;
                if length == 0 {
                    return Ok(());
                }
                plain.consume(length);
            }
        }
        Ok(())
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// `None` if the call would have had to wait.
fn ready<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
