//! DPDK with no adapter, for the benchmark: one thread that spins on the port.

use std::time::Instant;

use anyhow::{Error, Result};
use tactus_dpdk::device::{Device, arguments};
use tactus_rally::{Court, Framer, PATIENCE, Player, on_a_loop};

struct Bare(Device, Framer);

impl Player for Bare {
    async fn send(&mut self, count: usize, size: usize) {
        self.1.send(count, size, |frames| self.0.send(frames));
    }

    async fn receive(&mut self) -> (usize, usize) {
        let began = Instant::now();
        while self.1.heard.0 == 0 && began.elapsed() < PATIENCE {
            self.0.receive(|frame| self.1.hear(frame));
        }
        std::mem::take(&mut self.1.heard)
    }
}

fn main() -> Result<()> {
    let court = Court::from_arguments()?;
    let device = arguments(&court.request()).and_then(Device::start).map_err(Error::from_boxed)?;
    let mut framer = Framer::new(&court)?;
    framer.from.0 = device.mac;
    on_a_loop(court.play(Bare(device, framer)))
}
