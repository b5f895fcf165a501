//! Two bonds on channels that a seeded schedule delays, cuts and mends.

use std::collections::VecDeque;

use rand::prelude::*;

use super::*;

const CHANNELS: usize = 3;

/// One link. Each end learns in its own time what has become of it.
#[derive(Default)]
struct Wire {
    is_cut: bool,
    is_up: bool,
    /// By end: whether it believes that the link is up,
    believes: [bool; 2],
    /// the frames that wait for a dial, what is on its way to it, and what it is about to be told.
    dialling: [Option<Vec<Arrival>>; 2],
    coming: [VecDeque<Arrival>; 2],
    arrived: [Vec<Arrival>; 2],
}

fn address(end: usize, channel: usize) -> SocketAddr {
    ([10, 0, 0, end as u8], channel as u16).into()
}

struct Fake(Rc<RefCell<Wire>>, usize, usize);

impl Channel for Fake {
    fn address(&self) -> SocketAddr {
        address(self.1, self.2)
    }

    fn connect(&self, _: SocketAddr) {
        let wire = &mut *self.0.borrow_mut();
        if !wire.believes[self.1] {
            wire.dialling[self.1].get_or_insert_default();
        }
    }

    fn send(&self, peer: SocketAddr, head: &[u8], parts: &[Bytes]) {
        self.connect(peer);
        let payload = Bytes::from(parts.concat()).into();
        let frame = Arrival::Frame { from: self.address(), head: head.to_vec().into(), payload };
        let wire = &mut *self.0.borrow_mut();
        let is_stale = wire.coming[self.1].iter().any(|it| matches!(it, Arrival::Down(_)));
        match &mut wire.dialling[self.1] {
            Some(waiting) => waiting.push(frame),
            None if !is_stale => wire.coming[1 - self.1].push_back(frame),
            None => {}
        }
    }

    fn poll(&self, _: &mut Context, arrivals: &mut Vec<Arrival>) -> Poll<()> {
        arrivals.append(&mut self.0.borrow_mut().arrived[self.1]);
        Poll::Ready(())
    }

    fn close(&self) {}
}

impl Wire {
    fn break_off(&mut self, channel: usize) {
        for end in (0..2).filter(|_| self.is_up) {
            self.coming[end].retain(|it| !matches!(it, Arrival::Frame { .. }));
            self.coming[end].push_back(Arrival::Down(address(1 - end, channel)));
        }
        self.is_up = false;
    }

    /// Moves one thing along for one end.
    fn step(&mut self, end: usize, channel: usize, rng: &mut StdRng) {
        let is_large =
            |it: &Arrival| matches!(it, Arrival::Frame { payload, .. } if !payload.is_empty());
        let is_frame = |it: &Arrival| matches!(it, Arrival::Frame { .. });
        let queue = &mut self.coming[end];
        if queue.len() > 1
            && queue.iter().take(2).all(is_frame)
            && queue.iter().take(2).any(is_large)
        {
            queue.swap(0, rng.random_range(0..2));
        }
        match queue.pop_front() {
            Some(arrival) => {
                self.believes[end] = !matches!(arrival, Arrival::Down(_));
                if matches!(arrival, Arrival::Up(_)) {
                    let waiting = self.dialling[end].take().into_iter().flatten();
                    self.coming[1 - end].extend(waiting.filter(|_| self.is_up));
                }
                self.arrived[end].push(arrival);
            }
            None if self.dialling[end].is_none() => {}
            None if self.is_cut => {
                self.dialling[end] = None;
                self.arrived[end].push(Arrival::Down(address(1 - end, channel)));
            }
            None if self.coming[1 - end].is_empty() => {
                self.is_up = true;
                (0..2).for_each(|end| {
                    self.coming[end].push_back(Arrival::Up(address(1 - end, channel)));
                });
            }
            None => {}
        }
    }
}

struct End {
    bond: Bond,
    is_up: bool,
    downs: usize,
    sent: u32,
    /// Each frame's flow, number, and whether it was large.
    got: Vec<(u8, u32, bool)>,
}

struct World {
    wires: Vec<Rc<RefCell<Wire>>>,
    ends: [End; 2],
    rng: StdRng,
}

impl World {
    /// Flow 0 likes the first channel best, and flow 1 the last.
    fn new(seed: u64) -> Self {
        let wires: Vec<Rc<RefCell<Wire>>> = (0..CHANNELS).map(|_| Rc::default()).collect();
        let ends = [0, 1].map(|end| {
            let fake = |n: usize| Box::new(Fake(wires[n].clone(), end, n)) as Box<dyn Channel>;
            let bond = Bond::new((0..CHANNELS).map(fake).collect());
            let addresses = (0..CHANNELS).map(|n| Some(address(1 - end, n))).collect();
            let rankings = [[0, 1, 2], [2, 1, 0]].map(|all| all.map(|n| (n, n == all[0])).to_vec());
            bond.set_routes([(
                address(1 - end, 0),
                Routes { addresses, rankings: rankings.into() },
            )]);
            End { bond, is_up: false, downs: 0, sent: 0, got: Vec::new() }
        });
        Self { wires, ends, rng: StdRng::seed_from_u64(seed) }
    }

    fn send(&mut self) {
        let (end, flow) = (self.rng.random_range(0..2), self.rng.random_range(0..2));
        let parts = Vec::from_iter(self.rng.random_bool(0.2).then(|| Bytes::from("large")));
        let head = [&[flow][..], &self.ends[end].sent.to_be_bytes()].concat();
        self.ends[end].bond.send(address(1 - end, 0), flow, &head, &parts);
        self.ends[end].sent += 1;
    }

    fn run(&mut self, steps: usize) {
        for _ in 0..steps {
            let (index, channel) =
                (self.rng.random_range(0..2), self.rng.random_range(0..CHANNELS));
            self.wires[channel].borrow_mut().step(index, channel, &mut self.rng);
            let (end, mut arrivals) = (&mut self.ends[index], Vec::new());
            let _ = end.bond.poll(&mut Context::from_waker(Waker::noop()), &mut arrivals);
            if self.rng.random_bool(0.05) {
                let State { sessions, lanes, .. } = &mut *end.bond.state.borrow_mut();
                sessions.values_mut().for_each(|session| session.do_chores(lanes));
            }
            for arrival in arrivals {
                match arrival {
                    Arrival::Up(_) => assert!(!std::mem::replace(&mut end.is_up, true), "up twice"),
                    Arrival::Down(_) => (end.is_up, end.downs) = (false, end.downs + 1),
                    Arrival::Frame { head, payload, .. } => {
                        assert!(end.is_up, "a frame from a peer that is not up");
                        let number = u32::from_be_bytes(head[1..].try_into().unwrap());
                        end.got.push((head[0], number, !payload.is_empty()));
                    }
                }
            }
        }
    }

    /// Sends frames while any of `fragile` is cut and mended. It then checks that none came twice or out of turn.
    fn weather(&mut self, fragile: &[usize]) {
        for _ in 0..300 {
            self.send();
            if self.rng.random_bool(0.1) {
                let channel = *fragile.choose(&mut self.rng).unwrap();
                let wire = &mut *self.wires[channel].borrow_mut();
                wire.is_cut = self.rng.random();
                wire.break_off(channel);
            }
            self.run(6);
        }
        self.wires.iter().for_each(|wire| wire.borrow_mut().is_cut = false);
        self.run(10_000);
        for End { got, .. } in &self.ends {
            for flow in 0..2 {
                assert!(got.iter().filter(|it| it.0 == flow && !it.2).is_sorted_by(|a, b| a < b));
            }
            let numbers: std::collections::HashSet<_> = got.iter().map(|it| it.1).collect();
            assert_eq!(numbers.len(), got.len());
        }
    }
}

#[tokio::test]
async fn while_one_lane_lasts_no_frame_is_lost_and_each_flow_moves_back() {
    for seed in 0..60 {
        let mut world = World::new(seed);
        world.ends[0].bond.connect(address(1, 0));
        world.run(300);
        let safe = seed as usize % CHANNELS;
        world.weather(&Vec::from_iter((0..CHANNELS).filter(|&channel| channel != safe)));
        for (index, end) in world.ends.iter().enumerate() {
            let (sent, peer) = (world.ends[1 - index].sent as usize, address(1 - index, 0));
            assert_eq!((end.downs, end.got.len()), (0, sent), "seed {seed}");
            assert_eq!(
                [0, 1].map(|flow| end.bond.lane(peer, flow)),
                [Some((0, true)), Some((2, true))]
            );
            assert_eq!(end.bond.failures(), []);
        }
    }
}

#[tokio::test]
async fn a_loss_is_told_as_down_and_the_ends_find_each_other_again() {
    let mut losses = 0;
    for seed in 0..200 {
        let mut world = World::new(seed);
        world.weather(&[0, 1, 2]);
        let gaps = |World { ends: [a, b], .. }: &World| {
            [a.sent as usize - b.got.len(), b.sent as usize - a.got.len()]
        };
        let lost = gaps(&world);
        assert!((0..2).all(|end| lost[end] == 0 || world.ends[end].downs > 0), "seed {seed}");
        losses += lost[0];

        (0..20).for_each(|_| world.send());
        world.run(2000);
        assert_eq!(gaps(&world), lost, "seed {seed}");
    }
    assert!(losses > 0);
}
