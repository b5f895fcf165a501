//! The library against a real server. A busy machine only adds time, so times have no upper bound.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread::{sleep, spawn};
use std::time::Duration;

use tactus_load::{Bottleneck, Generator, Pace, Plan, Report, Request};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi";
const BUSY: &str = "HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\n\r\n";
const LAST: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nhi";
const HANG_UP: &str = "";
const MS: Duration = Duration::from_millis(1);

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let address = listener.local_addr().expect("an address");
    (listener, address)
}

/// `answer` gets the count of earlier requests and the path.
fn serve(answer: impl Fn(u64, &str) -> &'static str + Send + Sync + 'static) -> SocketAddr {
    let (listener, address) = listen();
    let count = AtomicU64::new(0);
    let answer = Arc::new(move |path: &str| answer(count.fetch_add(1, Relaxed), path));
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            spawn(move || converse(&stream, &*answer));
        }
    });
    address
}

fn converse(mut stream: &TcpStream, answer: &dyn Fn(&str) -> &'static str) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "))?;
        io::copy(&mut reader.by_ref().take(length.parse().ok()?), &mut io::sink()).ok()?;
        let reply = answer(head[0].split(' ').nth(1)?);
        stream.write_all(reply.as_bytes()).ok()?;
        if [LAST, HANG_UP].contains(&reply) {
            return None;
        }
    }
}

fn post(path: &str, body: &[u8]) -> Request {
    Request::post("test", path, &[], body).expect("a valid request")
}

/// 100 requests, 2 ms apart.
fn plan(address: SocketAddr) -> Plan {
    Plan {
        address,
        requests: vec![post("/", b"body")],
        tls: None,
        pace: Pace::Constant(500),
        duration: 200 * MS,
        tick: Duration::ZERO,
        connections: 16,
        patience: Duration::from_secs(60),
        deadline: None,
        priority: None,
    }
}

fn run(plan: Plan) -> Report {
    Generator::connect(plan).and_then(Generator::run).expect("a run")
}

#[test]
fn a_known_delay_shows_in_the_median() {
    let report = run(plan(serve(|_, _| {
        sleep(10 * MS);
        OK
    })));
    assert_eq!(report.statuses, BTreeMap::from([(200, 100)]));
    assert!(report.latency.unwrap().p50_us >= 10_000.0);
    assert!(report.offered_per_second <= 500.0);
    assert!(report.completed_per_second < 500.0, "the last replies come after the duration");
}

#[test]
fn one_stall_is_charged_to_every_request_that_it_held_back() {
    let address = serve(|count, _| {
        if count == 0 {
            sleep(400 * MS);
        }
        OK
    });
    let report = run(Plan { connections: 1, ..plan(address) });
    assert_eq!(report.statuses, BTreeMap::from([(200, 100)]));
    let latency = report.latency.unwrap();
    assert!(latency.p50_us >= 300_000.0 && latency.max_us >= 400_000.0, "{latency:?}");
    assert!(report.offered_per_second <= 5.0, "only the first went out in time");
    assert_eq!(report.held_back, 99);
    assert!(report.bottlenecks().contains(&Bottleneck::Connections));
}

#[test]
fn sending_does_not_wait_for_replies() {
    let everyone = Barrier::new(100);
    let address = serve(move |_, _| {
        everyone.wait();
        OK
    });
    assert_eq!(run(Plan { connections: 100, ..plan(address) }).statuses[&200], 100);
}

#[test]
fn a_silent_server_ends_the_run_with_requests_unanswered_and_unsent() {
    let (_listener, address) = listen();
    let report = run(Plan { patience: 1000 * MS, ..plan(address) });
    assert_eq!((report.due, report.unanswered, report.unsent), (100, 16, 84));
    assert!(report.latency.is_none());
    assert!(report.cpu_share < 0.5, "it must sleep while it waits");
}

#[test]
fn refusals_and_errors_are_counted_apart_and_closed_connections_reopen() {
    let address = serve(|_, path| match path {
        "/busy" => BUSY,
        "/last" => LAST,
        "/hang-up" => HANG_UP,
        _ => OK,
    });
    let requests = ["/", "/busy", "/last", "/hang-up"].map(|path| post(path, b"")).into();
    let report = run(Plan { requests, connections: 2, ..plan(address) });
    assert_eq!(report.statuses, BTreeMap::from([(200, 50), (429, 25)]));
    assert_eq!(report.errors.values().sum::<u64>(), 25);
}

#[test]
fn a_server_that_has_gone_fails_every_request() {
    let (listener, address) = listen();
    let generator = Generator::connect(plan(address)).unwrap();
    drop(listener);
    assert_eq!(generator.run().unwrap().errors.values().sum::<u64>(), 100);
}

#[test]
fn a_closed_loop_on_a_server_that_has_gone_does_not_spin() {
    let (listener, address) = listen();
    let plan = Plan { pace: Pace::Closed, connections: 1, ..plan(address) };
    let generator = Generator::connect(plan).unwrap();
    drop(listener);
    let report = generator.run().unwrap();
    assert_eq!(report.failed, report.due);
    assert!((1..100).contains(&report.due), "{}", report.due);
}

#[test]
fn a_stopped_run_accounts_for_all_that_fell_due() {
    let (listener, address) = listen();
    let hour = Duration::from_secs(3600);
    let pace = Pace::Burst { size: 20, every: hour };
    let generator = Generator::connect(Plan { pace, duration: 2 * hour, ..plan(address) }).unwrap();
    let remote = generator.remote();
    let running = spawn(|| generator.run());
    listener.accept().unwrap().0.read_exact(&mut [0]).unwrap();
    remote.stop().unwrap();
    let report = running.join().unwrap().unwrap();
    assert_eq!((report.due, report.failed + report.unanswered + report.unsent), (20, 20));
    assert!(report.seconds < 3600.0 && report.latency.is_none());
}

#[test]
fn a_body_larger_than_the_socket_buffers_goes_out_whole() {
    let requests = vec![post("/", &vec![0; 16 << 20])];
    let report =
        run(Plan { requests, pace: Pace::Constant(15), connections: 1, ..plan(serve(|_, _| OK)) });
    assert_eq!(report.statuses, BTreeMap::from([(200, 3)]));
}

#[test]
fn the_wait_for_a_tick_counts() {
    let report = run(Plan { tick: 50 * MS, ..plan(serve(|_, _| OK)) });
    assert_eq!(report.statuses[&200], 100);
    assert!(report.lateness.unwrap().p50_us >= 20_000.0);
    assert!(report.send_delay.unwrap().max_us >= 20_000.0);
    assert!(report.latency.unwrap().p50_us >= 20_000.0);
}

#[test]
fn a_bad_plan_is_refused() {
    let good = || plan(serve(|_, _| OK));
    let plans = [
        Plan { pace: Pace::Constant(0), ..good() },
        Plan { pace: Pace::Ramp { from: 0, to: 0 }, ..good() },
        Plan { pace: Pace::Burst { size: 1, every: Duration::ZERO }, ..good() },
        Plan { connections: 0, ..good() },
        Plan { requests: vec![], ..good() },
        Plan { duration: Duration::ZERO, ..good() },
        Plan { duration: Duration::MAX, ..good() },
        Plan { tick: Duration::MAX, ..good() },
        Plan { priority: Some(100), ..good() },
    ];
    for (index, bad) in plans.into_iter().enumerate() {
        assert!(Generator::connect(bad).and_then(Generator::run).is_err(), "plan {index}");
    }
    assert!(Request::post("test", "/two words", &[], b"").is_err());
    for header in [("", "a"), ("a b", "c"), ("a", "b\r\nc: d"), ("Content-Length", "1")] {
        assert!(Request::post("test", "/", &[header], b"").is_err(), "{header:?}");
    }
}
