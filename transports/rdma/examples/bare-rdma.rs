//! RDMA with no adapter, for the benchmark: a message for each packet on one reliable connection, and completion events.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use tactus_rally::{Court, LARGE, Player, Sleeper, WINDOW, on_a_loop};
use tactus_rdma::verbs::{Completion, Connection, Event, Memory, Port};

/// The buffers for receiving. The one after them is for sending.
const BUFFERS: u64 = 4 * WINDOW as u64;

fn buffer(number: u64, len: usize) -> Range<usize> {
    number as usize * LARGE..number as usize * LARGE + len
}

struct Bare {
    port: Rc<Port>,
    memory: Rc<Memory>,
    connection: Option<Connection>,
    sleeper: Sleeper,
}

impl Bare {
    fn connect(&mut self, is_server: bool) -> Result<()> {
        let sleeper = Sleeper::on(self.port.descriptors()[0])?;
        loop {
            let connection = match self.port.event() {
                Some(Event::Requested(connection, ..)) => self.connection.insert(connection),
                Some(Event::Routed(_)) => self.connection.as_mut().context("no dial")?,
                Some(Event::Established(..)) => return Ok(()),
                Some(Event::Ended(_)) => bail!("the connection has failed"),
                None => {
                    sleeper.sleep();
                    continue;
                }
            };
            connection.equip(&self.memory, BUFFERS as usize, BUFFERS as usize)?;
            (0..BUFFERS)
                .try_for_each(|number| connection.receive(number, buffer(number, LARGE)))?;
            connection.greet(&[0; _], is_server)?;
        }
    }
}

impl Player for Bare {
    async fn send(&mut self, count: usize, size: usize) {
        let connection = self.connection.as_ref().expect("it has connected");
        (0..count).for_each(|_| {
            connection.send(BUFFERS, buffer(BUFFERS, size), None).expect("it has room");
        });
    }

    async fn receive(&mut self) -> (usize, usize) {
        let (connection, mut heard) = (self.connection.as_ref().expect("it has connected"), (0, 0));
        self.sleeper.sleep();
        self.port.hush();
        self.port.arm(false);
        while let done @ [_, ..] = self.port.poll(&mut [Completion::default(); WINDOW]) {
            for one in done.iter().filter(|one| one.is_sound && one.tag < BUFFERS) {
                connection.receive(one.tag, buffer(one.tag, LARGE)).expect("it has room");
                heard = (heard.0 + 1, one.len as usize);
            }
        }
        heard
    }
}

fn main() -> Result<()> {
    let court = Court::from_arguments()?;
    let port = Port::open(court.channel().listen, 2 * BUFFERS as usize)?;
    let (memory, sleeper) =
        (Memory::new(&port, buffer(BUFFERS, LARGE).end)?, Sleeper::on(port.descriptors()[1])?);
    let connection =
        (!court.is_server()).then(|| port.dial(court.channel().listen, court.peer(), 0)).flatten();
    let mut bare = Bare { port, memory, connection, sleeper };
    if court.is_server() {
        println!("listening");
    }
    bare.connect(court.is_server())?;
    on_a_loop(court.play(bare))
}
