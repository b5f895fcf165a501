//! AF_XDP with no adapter, for the benchmark: one socket's rings.

use anyhow::{Error, Result};
use tactus_packet::Wire;
use tactus_rally::{Court, Framer, Player, Sleeper, on_a_loop};
use tactus_xdp::Xdp;

struct Bare(Xdp, Framer, Sleeper);

impl Player for Bare {
    async fn send(&mut self, count: usize, size: usize) {
        self.1.send(count, size, |frames| self.0.send(frames));
    }

    async fn receive(&mut self) -> (usize, usize) {
        self.2.sleep();
        self.0.receive(|frame| self.1.hear(frame));
        std::mem::take(&mut self.1.heard)
    }
}

fn main() -> Result<()> {
    let court = Court::from_arguments()?;
    let mut framer = Framer::new(&court)?;
    let socket = Xdp::open(&court.request(), framer.from.1).map_err(Error::from_boxed)?;
    framer.from.0 = socket.mac();
    let sleeper = Sleeper::on(socket.descriptor())?;
    on_a_loop(court.play(Bare(socket, framer, sleeper)))
}
