//! The QUIC connections of one address: packets in, packets out, and their timers. It does no I/O, and has no clock.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{
    ClientConfig, ConnectionHandle, DatagramEvent, Endpoint, EndpointConfig, EndpointEvent,
    HashedConnectionIdGenerator, Incoming, NoneTokenStore, ServerConfig,
};
use rustc_hash::FxHashMap;

use crate::batch::Batch;
use crate::connection::{Connection, News, Stage};
use crate::key::Knock;
use crate::pulse::BEAT;
use crate::tuning::{self, Congestion};
use crate::{ClusterKey, Train, tls};

/// Handshakes that others may have begun at one time. A further dial is not answered until it tries again.
const STRANGERS: usize = 256;

/// The first bit of a packet that belongs to a handshake.
const LONG_HEADER: u8 = 0x80;

pub struct Switchboard {
    /// What is ready for the adapter.
    pub batch: Batch,
    endpoint: Endpoint,
    client: ClientConfig,
    knock: Knock,
    congestion: Congestion,
    connections: FxHashMap<ConnectionHandle, Box<Connection>>,
    /// Those that may have news.
    stirred: VecDeque<ConnectionHandle>,
    /// Those that may have something to send. They take turns, a train each.
    line: VecDeque<ConnectionHandle>,
    /// No timer is due before this. It is not moved when one is put off, as most packets do that.
    deadline: Instant,
    next_beat: Instant,
}

impl Switchboard {
    pub fn new(address: SocketAddr, key: &ClusterKey, now: Instant) -> io::Result<Self> {
        let (client, server) = tls::configs(key).map_err(io::Error::other)?;
        let client = QuicClientConfig::try_from(client).map_err(io::Error::other)?;
        let server = QuicServerConfig::try_from(server).map_err(io::Error::other)?;
        let (knock, congestion) = (Knock::new(key), Congestion::default());
        let transport = Arc::new(tuning::transport(congestion.clone()));

        let mut client = ClientConfig::new(Arc::new(client));
        let knocker = knock.clone();
        client
            .transport_config(transport.clone())
            .token_store(Arc::new(NoneTokenStore))
            .initial_dst_cid_provider(Arc::new(move || knocker.make()));
        let mut server = ServerConfig::with_crypto(Arc::new(server));
        server.transport_config(transport).migration(false);

        // These two keys are the same after a restart, so the new process can tell the peers of the old one that their
        // connections are gone. They differ by address, or one node could be made to say that of another's.
        let mut endpoint = EndpointConfig::new(Arc::new(key.mac(&format!("reset {address}"))));
        let ids = key.derive(&format!("ids {address}"));
        let ids = u64::from_le_bytes(std::array::from_fn(|index| ids[index]));
        endpoint
            .cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)))
            .min_reset_interval(Duration::from_millis(1));

        Ok(Self {
            batch: Batch::default(),
            endpoint: Endpoint::new(Arc::new(endpoint), Some(Arc::new(server)), true, None),
            client,
            knock,
            congestion,
            connections: FxHashMap::default(),
            stirred: VecDeque::new(),
            line: VecDeque::new(),
            deadline: now,
            next_beat: now,
        })
    }

    /// A connection, which then gets a turn to send.
    pub fn touch(&mut self, handle: ConnectionHandle) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(&handle)?;
        if !std::mem::replace(&mut connection.in_line, true) {
            self.line.push_back(handle);
        }
        Some(connection)
    }

    /// The connections that we dialled to `peer`, or that are known to come from it.
    pub fn with(&self, peer: SocketAddr) -> Vec<ConnectionHandle> {
        let is_with =
            |it: &Connection| it.stage != Stage::Stranger && it.quic.remote_address() == peer;
        self.connections.iter().filter(|(_, it)| is_with(it)).map(|(&handle, _)| handle).collect()
    }

    pub fn handles(&self) -> Vec<ConnectionHandle> {
        self.connections.keys().copied().collect()
    }

    /// Says whether the address is one that can be dialled.
    pub fn dial(&mut self, now: Instant, peer: SocketAddr) -> bool {
        let dialled = self.endpoint.connect(now, self.client.clone(), peer, "tactus");
        dialled
            .map(|(handle, quic)| self.insert(now, handle, Connection::new(quic, Stage::Opening)))
            .is_ok()
    }

    fn answer(&mut self, now: Instant, incoming: Incoming) {
        let strangers =
            || self.connections.values().filter(|it| it.stage == Stage::Stranger).count();
        if !self.knock.is_right(incoming.orig_dst_cid()) || strangers() >= STRANGERS {
            self.endpoint.ignore(incoming);
        } else if let Ok((handle, quic)) =
            self.endpoint.accept(incoming, now, &mut Vec::new(), None)
        {
            self.insert(now, handle, Connection::new(quic, Stage::Stranger));
        }
    }

    fn insert(&mut self, now: Instant, handle: ConnectionHandle, connection: Connection) {
        if self.connections.is_empty() {
            self.next_beat = now + BEAT;
            self.deadline = self.next_beat;
        }
        self.connections.insert(handle, Box::new(connection));
        self.stir(handle);
    }

    /// Tells the other end, and forgets the connection. If that packet is lost, its next one is answered with a reset.
    pub fn hang_up(&mut self, now: Instant, handle: ConnectionHandle) {
        let Some(mut connection) = self.connections.remove(&handle) else { return };
        connection.quic.close(now, 0u32.into(), Bytes::new());
        self.congestion
            .lifted(|| self.batch.add(|buffer| connection.quic.poll_transmit(now, 1, buffer)));
        self.endpoint.handle_event(handle, EndpointEvent::drained());
    }

    fn stir(&mut self, handle: ConnectionHandle) {
        if self.stirred.back() != Some(&handle) {
            self.stirred.push_back(handle);
            self.touch(handle);
        }
    }

    pub fn receive(&mut self, now: Instant, train: &Train<&[u8]>) {
        // The one copy: packets are decrypted where they lie, and a frame's chunks are slices of them.
        let mut bytes = BytesMut::from(train.bytes);
        let mut reply = Vec::new();
        for len in train.datagrams().map(<[u8]>::len) {
            reply.clear();
            match self.endpoint.handle(now, train.peer, None, None, bytes.split_to(len), &mut reply)
            {
                Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                    if let Some(connection) = self.connections.get_mut(&handle) {
                        connection.quic.handle_event(event);
                        self.stir(handle);
                    }
                }
                Some(DatagramEvent::NewConnection(incoming)) => self.answer(now, incoming),
                // A reset answers only an id that this address once gave out. Any other reply would go to a stranger.
                Some(DatagramEvent::Response(reset))
                    if reply[0] & LONG_HEADER == 0 && !self.batch.is_full() =>
                {
                    self.batch.add(|buffer| {
                        buffer.extend_from_slice(&reply);
                        Some(reset)
                    });
                }
                _ => {}
            }
        }
    }

    /// When [`expire`](Self::expire) next has work.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.connections.is_empty()).then_some(self.deadline)
    }

    /// Runs the timers that are due.
    pub fn expire(&mut self, now: Instant) {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let beat = now >= self.next_beat;
        if beat {
            self.next_beat = now + BEAT;
        }
        self.deadline = self.next_beat;
        let mut due = Vec::new();
        for (&handle, connection) in &mut self.connections {
            let timeout = connection.quic.poll_timeout().unwrap_or(self.next_beat);
            if (beat && connection.beat()) || timeout <= now {
                connection.quic.handle_timeout(now);
                due.push(handle);
            } else {
                self.deadline = self.deadline.min(timeout);
            }
        }
        due.into_iter().for_each(|handle| self.stir(handle));
    }

    /// The next thing that packets or timers have brought about. A lost connection must be hung up before the next call.
    pub fn news(&mut self) -> Option<(ConnectionHandle, SocketAddr, Stage, News)> {
        while let Some(&handle) = self.stirred.front() {
            if let Some(connection) = self.connections.get_mut(&handle) {
                if let Some(news) = connection.news() {
                    return Some((
                        handle,
                        connection.quic.remote_address(),
                        connection.stage,
                        news,
                    ));
                }
                while let Some(event) = connection.quic.poll_endpoint_events() {
                    if let Some(answer) = self.endpoint.handle_event(handle, event) {
                        connection.quic.handle_event(answer);
                    }
                }
            }
            self.stirred.pop_front();
        }
        None
    }

    /// Whether a connection may have something to send.
    pub fn has_line(&self) -> bool {
        !self.line.is_empty()
    }

    /// Gives each connection one turn, so that a lone packet leaves before the look for a second.
    pub fn transmit(&mut self, now: Instant) {
        for _ in 0..self.line.len() {
            let Some(handle) = self.line.pop_front_if(|_| !self.batch.is_full()) else { return };
            let Some(connection) = self.connections.get_mut(&handle).filter(|it| it.in_line) else {
                continue;
            };
            connection.in_line = self.batch.add(|buffer| connection.transmit(now, buffer));
            if connection.in_line {
                self.line.push_back(handle);
            } else if let Some(timeout) = connection.quic.poll_timeout() {
                self.deadline = self.deadline.min(timeout);
            }
        }
    }
}
