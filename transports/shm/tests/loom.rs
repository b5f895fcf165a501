//! Every interleaving of the ring and the bell. Built only with `--cfg loom`, by `make test`.
#![cfg(loom)]

use loom::sync::Arc;
use loom::thread;
use tactus_shm::{Bell, Ring};

#[test]
fn messages_arrive_whole_and_in_order() {
    loom::model(|| {
        let ring = Arc::new(Ring::<1, 2>::default());
        let consumer = thread::spawn({
            let ring = ring.clone();
            move || (0..2).filter_map(|_| ring.pop()).collect::<Vec<_>>()
        });
        let pushed: Vec<_> = [[1, 1], [2, 2]].into_iter().filter(|&m| ring.push(m)).collect();
        let mut taken = consumer.join().unwrap();
        taken.extend(ring.pop());
        assert_eq!(taken, pushed);
    });
}

#[test]
fn a_message_is_taken_or_recalled_never_both() {
    loom::model(|| {
        let ring = Arc::new(Ring::<1, 2>::default());
        assert!(ring.push([1, 1]));
        let consumer = thread::spawn({
            let ring = ring.clone();
            move || ring.pop()
        });
        let recalled = ring.recall();
        assert!(ring.push([2, 2]));
        let taken: Vec<_> = consumer.join().unwrap().into_iter().chain(ring.pop()).collect();
        let expected: &[_] = if recalled == 1 { &[[2, 2]] } else { &[[1, 1], [2, 2]] };
        assert_eq!(taken, expected);
    });
}

#[test]
fn a_sleeper_never_misses_a_message() {
    loom::model(|| {
        let shared = Arc::new((Ring::<1, 1>::default(), Bell::default()));
        let sleeper = thread::spawn({
            let shared = shared.clone();
            move || {
                shared.1.arm();
                shared.0.is_empty()
            }
        });
        assert!(shared.0.push([1]));
        let rung = shared.1.needs_ringing();
        let slept = sleeper.join().unwrap();
        assert!(rung || !slept);
    });
}
