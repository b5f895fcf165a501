//! Shared memory is not trusted.

use std::thread;

use crate::harness::{Kind, compile, eventually, probe, repository, send};
use crate::hosts::everywhere;

#[test]
fn a_worker_that_scribbles_harms_only_its_own_workflow_and_only_for_a_while() {
    everywhere(|site| {
        compile(Kind::Dlf, &repository("tests/functions/wild.c"), &site.node.path("wild.so"), &[]);
        let node = site.up("");
        let neighbour = node.deploy_as("other", "timeout = '5m'", &probe(Kind::Dlf));
        let fork = "dlf = 'wild.so'\nretry.attempts = 2\nnext.all = ['s2', 's3']";
        node.deploy("timeout = '2s'", &[fork, "dlf = 'wild.so'", "dlf = 'wild.so'\neach = true"])
            .ok();
        thread::scope(|scope| {
            for bug in ["link", "link-later", "arena"] {
                let (node, neighbour) = (&node, &neighbour);
                scope.spawn(move || {
                    for seed in 0..12 {
                        let status = node.post(&format!("/{bug}?{seed}"), "[1,2]").status;
                        assert!(
                            [200, 429, 502, 503, 504].contains(&status),
                            "{bug} {seed}: {status}"
                        );
                        assert_eq!(
                            send("POST", &format!("{neighbour}/next"), &[], "a").text(),
                            "b"
                        );
                    }
                });
            }
        });
        let mut in_a_row = 0;
        eventually("the pools are whole again", || {
            let is_right = node.post("", "[1,2]").body == br#"{"s2":[1,2],"s3":[1,2]}"#;
            in_a_row = if is_right { in_a_row + 1 } else { 0 };
            in_a_row == 50
        });
        node.until_arena_is_empty();
    });
}

#[test]
fn a_recycled_buffer_shows_nothing_of_its_last_event() {
    everywhere(|site| {
        let node = site.up("");
        node.deploy("timeout = '5m'", &[&probe(Kind::Dlf)]).ok();
        for size in [100, 5000, 300_000] {
            node.post("/copy", vec![b's'; size]).bytes();
            assert!(node.call(&format!("/blank?{size}")).bytes() == vec![0; size]);
            assert_eq!(node.post("/", "short").text(), "short");
        }
    });
}
