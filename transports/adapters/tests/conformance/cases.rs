//! The cases. But for the failover, each has the adapter as the only channel, so that no other can hide its faults.

use std::thread::sleep;
use std::time::Duration;

use tactus_link::SMALL_FRAME;
use tactus_testbed::wait_for;

use crate::bed::{Bed, PORTS, Probe};

/// Both dial at once.
fn meet(bed: &Bed) -> [Probe; 2] {
    let mut ends = bed.probes();
    ends.iter_mut().for_each(|end| end.tell("connect"));
    ends.iter_mut().for_each(|end| _ = end.until("up"));
    ends
}

/// Checks that the frames from 0 have come, each once and with its size, and the small ones in order.
#[track_caller]
fn check(end: &mut Probe, count: usize, sizes: &[usize]) {
    end.until_frames(count);
    assert!(end.frames.iter().filter(|frame| frame.1 < SMALL_FRAME - 64).is_sorted());
    let mut frames = end.frames.clone();
    frames.sort_unstable();
    assert!(frames.into_iter().eq(sizes.iter().copied().cycle().enumerate().take(count)));
}

fn send(end: &mut Probe, count: usize, sizes: &[usize]) {
    end.tell(&format!(
        "send {count} {}",
        Vec::from_iter(sizes.iter().map(usize::to_string)).join(" ")
    ));
}

/// Both ends send at once.
fn exchange(ends: &mut [Probe; 2], count: usize, sizes: &[usize]) {
    ends.iter_mut().for_each(|end| send(end, count, sizes));
    ends.iter_mut().for_each(|end| check(end, count, sizes));
}

pub fn sizes(bed: &Bed) {
    let [mut a, mut b] = meet(bed);
    let around = (SMALL_FRAME - 20..SMALL_FRAME + 2).collect();
    let sizes = [vec![0, 1, 200, 1200, 1452, 65_536, 65_537, 1 << 20, 16 << 20], around].concat();
    send(&mut a, sizes.len(), &sizes);
    check(&mut b, sizes.len(), &sizes);
    wait_for("the payloads are let go", || (a.held() == 0).then_some(()));
}

pub fn order(bed: &Bed) {
    let sizes = Vec::from_iter(
        (0..100).map(|n| [n, 9000, 40_000][usize::from(n == 50) + 2 * usize::from(n == 99)]),
    );
    exchange(&mut meet(bed), 3000, &sizes);
}

pub fn backpressure(bed: &Bed) {
    let [mut a, mut b] = meet(bed);
    b.tell("stall");
    b.until("stalled");
    send(&mut a, 24, &[256 << 10]);
    // Long enough for the sender to get rid of them all if nothing held it back, and too short for the peer to be down.
    sleep(Duration::from_millis(200));
    let held = a.held();
    b.tell("");
    assert!(held >= 16, "it holds only {held}");
    check(&mut b, 24, &[256 << 10]);
}

pub fn loss(bed: &Bed) {
    let mut ends = meet(bed);
    // RDMA goes back to the first packet that was lost, and gives up after seven tries.
    bed.network.spoil(PORTS, if bed.adapter == "rdma" { 2 } else { 5 });
    exchange(&mut ends, 200, &[10, 700, 3000, 0, 20_000]);
    assert!(bed.network.counted().lost > 0);
}

pub fn restart(bed: &Bed) {
    let [mut a, b] = meet(bed);
    // To dial a peer that is up changes nothing.
    a.tell("connect");
    drop(b);
    send(&mut a, 1, &[1 << 20]);
    let mut b = bed.probe(1);
    b.tell("connect");
    a.until("down");
    a.until("up");
    assert_eq!(a.held(), 0);
    [&mut a, &mut b].into_iter().for_each(|end| send(end, 1, &[30_000]));
    [&mut a, &mut b].into_iter().for_each(|end| _ = end.until("frame"));
    assert_eq!((a.frames, b.frames), (vec![(0, 30_000)], vec![(1, 30_000)]));
}

pub fn failover(bed: &Bed) {
    (0..2).for_each(|end| bed.configure(end, &[bed.spare(end).1, bed.on_trial(end)]));
    let (mut ends, sizes, mut sent) = (meet(bed), [10, 2000, 0, 50_000], 0);
    let mut more = |ends: &mut [Probe; 2]| {
        ends.iter_mut().for_each(|end| send(end, 40, &sizes));
        sent += 40;
        sent
    };
    for (percent, lane) in [(0, bed.adapter), (100, bed.spare(0).0), (0, bed.adapter)] {
        more(&mut ends);
        bed.network.spoil(PORTS, percent);
        more(&mut ends);
        for end in &mut ends {
            wait_for("the flow moves", || {
                end.tell("lane");
                (end.until("lane") == lane).then_some(())
            });
        }
        bed.network.spoil(PORTS, percent);
        let count = more(&mut ends);
        ends.iter_mut().for_each(|end| check(end, count, &sizes));
        assert!(percent > 0 || bed.network.counted().seen > 0, "nothing went by {lane}");
    }
    assert!(ends.iter().all(|end| end.changes == ["up"]));
}

pub fn stranger(bed: &Bed) {
    let mut a = bed.probe(0);
    bed.write("key", "another key, which is just as long as that");
    let mut b = bed.probe(1);
    [&mut a, &mut b].into_iter().for_each(|end| send(end, 1, &[10]));
    for end in [&mut a, &mut b] {
        end.until("down");
        assert!(end.changes == ["down"] && end.frames.is_empty());
    }
}

pub fn plain_udp(bed: &Bed) {
    bed.configure(1, &[bed.spare(1).1]);
    exchange(&mut meet(bed), 30, &[0, 1400, 300_000]);
}
