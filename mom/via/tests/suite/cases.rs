//! With a server that stays up.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use tactus_testbed::Daemon;
use tactus_via::Consumer;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio::{join, select};

use crate::servers::{Server, kind_and_url, settings};
use crate::site::{LONG, Site, finish, gets_nothing, number, soon, sorted, take, until};

const MIB: usize = 1 << 20;

pub async fn every_group_gets_each_event_and_one_member_does(site: &Site) {
    let (one, other) = join!(site.node("t.groups"), site.node("t.groups"));
    let mut members = [one.join("a"), other.join("a"), other.join("b.2")];
    // Until it has been heard of, a group is not waited for.
    one.publish([0]).await;
    let seen: [RefCell<Vec<u32>>; 3] = Default::default();
    seen[2].replace(finish(take(&mut members[2], 1).await));
    let work = async |member: &mut Box<dyn Consumer>, seen: &RefCell<Vec<u32>>| loop {
        let events = member.next(7).await.unwrap();
        seen.borrow_mut().extend(finish(events.into_iter().rev()));
    };
    let count = |member: usize| seen[member].borrow().len() as u32;
    let mut sent = 1;
    let publish = async {
        until("both members have had a share", async || {
            other.publish(sent..sent + 100).await;
            sent += 100;
            count(0) > 0 && count(1) > 0
        })
        .await;
        until("all have come", async || count(0) + count(1) >= sent && count(2) >= sent).await;
    };
    let [first, second, alone] = &mut members;
    select! {
        _ = async { join!(work(first, &seen[0]), work(second, &seen[1]), work(alone, &seen[2])) } => {}
        () = publish => {}
    }
    let [first, second, alone] = seen.map(RefCell::into_inner);
    assert_eq!(sorted([first, second].concat()), Vec::from_iter(0..sent));
    assert_eq!(sorted(alone), Vec::from_iter(0..sent));
}

pub async fn events_wait_for_their_group(site: &Site, keeps_order: bool) {
    // The longest name, and nobody prepares it.
    let topic = format!("t..{}", "x".repeat(197));
    let carrier = site.node("t.early").await.carrier;
    let publish = |number: u32| carrier.publish(&topic, number.to_string().into());
    // A request is made whether or not it is awaited.
    (0..2999).for_each(|number| drop(publish(number)));
    publish(2999).await.unwrap();
    let came = finish(take(&mut carrier.consume(&topic, "g"), 3000).await);
    assert_eq!(if keeps_order { came } else { sorted(came) }, Vec::from_iter(0..3000));
}

pub async fn a_dropped_ack_has_only_that_event_repeated(site: &Site) {
    let node = site.node("t.dropped").await;
    let mut member = node.join("g");
    // An answer that nobody waits for loses nothing either.
    drop(member.next(5));
    node.publish(0..20).await;
    let mut events = take(&mut member, 20).await;
    let dropped = number(&events.remove(3).event);
    finish(events.into_iter().rev());
    assert_eq!(finish(take(&mut member, 1).await), [dropped]);
    gets_nothing(&mut member, LONG).await;
}

/// Lasts through several rounds of trimming.
pub async fn each_event_is_done_once_amid_drops_and_delays(site: &Site) {
    const COUNT: u32 = 1000;
    let node = site.node("t.churn").await;
    let mut member = node.join("g");
    let publish = async {
        for first in (0..COUNT).step_by(10) {
            node.publish(first..first + 10).await;
            sleep(Duration::from_millis(40)).await;
        }
    };
    let (mut held, mut done) = (Vec::new(), Vec::new());
    let work = async {
        let mut dropped = BTreeSet::new();
        while done.len() < COUNT as usize {
            if let Ok(events) = timeout(Duration::from_millis(300), member.next(16)).await {
                held.extend(events.unwrap());
            } else {
                done.extend(finish(held.drain(..)));
            }
            while held.len() > 20 {
                let handed = held.swap_remove(rand::random_range(0..held.len()));
                if rand::random_ratio(9, 10) || !dropped.insert(number(&handed.event)) {
                    done.extend(finish([handed]));
                }
            }
        }
    };
    join!(publish, soon(work));
    assert_eq!(sorted(done), Vec::from_iter(0..COUNT));
}

pub async fn a_member_that_leaves_passes_on_what_is_open(site: &Site) {
    let node = site.node("t.leaves").await;
    let mut first = node.join("g");
    node.publish(0..60).await;
    let events = take(&mut first, 40).await;
    // It stays for as long as it holds any.
    let left = first.leave();
    let done = finish(events.into_iter().filter(|handed| number(&handed.event) % 3 == 1));
    soon(left).await.unwrap();
    let mut second = node.join("g");
    let rest = finish(take(&mut second, 60 - done.len()).await);
    assert_eq!(sorted([done, rest].concat()), Vec::from_iter(0..60));
    gets_nothing(&mut second, LONG / 4).await;
}

pub async fn a_slow_event_is_not_repeated(site: &Site) {
    let (one, other) = join!(site.node("t.slow"), site.node("t.slow"));
    let mut holder = one.join("g");
    one.publish(0..40).await;
    let held = take(&mut holder, 40).await;
    // Not even to a member that joins meanwhile.
    let mut newcomer = other.join("g");
    join!(gets_nothing(&mut holder, LONG), gets_nothing(&mut newcomer, LONG));
    finish(held);
    soon(holder.leave()).await.unwrap();
    one.publish(40..80).await;
    assert_eq!(sorted(finish(take(&mut newcomer, 40).await)), Vec::from_iter(40..80));
}

pub async fn a_killed_members_event_goes_to_another(site: &Site) {
    let node = site.node("t.killed").await;
    node.publish(0..10).await;
    let (kind, url) = kind_and_url(&site.0);
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", "--exact", "cases::victim"]).stdout(Stdio::piped());
    command.env("VICTIM_KIND", kind).env("VICTIM_URL", url);
    let mut victim = Daemon::spawn(command);
    let mut said = BufReader::new(victim.child.stdout.take().unwrap()).lines();
    let holds = spawn_blocking(move || said.any(|line| line.unwrap().contains("holds them")));
    assert!(holds.await.unwrap());
    drop(victim);
    assert_eq!(sorted(finish(take(&mut node.join("g"), 10).await)), Vec::from_iter(0..10));
}

#[tokio::test]
#[ignore = "it is the process that another test starts and kills"]
async fn victim() {
    let [kind, url] = ["VICTIM_KIND", "VICTIM_URL"].map(|name| env::var(name).unwrap());
    let mut member = Site(settings(&kind, url)).node("t.killed").await.join("g");
    let _held = take(&mut member, 10).await;
    println!("holds them");
    sleep(Duration::from_secs(60)).await;
}

pub async fn bad_requests_are_refused(site: &Site, limit: usize) {
    let carrier = site.node("t.bad").await.carrier;
    // Its pages are never touched.
    let large = carrier.publish("t.bad", vec![0; limit * MIB + 1].into()).await.unwrap_err();
    assert_eq!(large.status, 413);
    assert!(large.detail.contains(&format!("up to {limit} MiB")), "{large}");
    for name in ["", "a b", "a.*", &"x".repeat(201)] {
        assert_eq!(carrier.prepare(name).await.unwrap_err().status, 400);
        assert_eq!(carrier.publish(name, Bytes::new()).await.unwrap_err().status, 400);
        assert_eq!(carrier.consume("t.bad", name).next(1).await.err().unwrap().status, 400);
    }
}

pub async fn only_what_every_group_is_done_with_is_deleted(site: &Site, server: &impl Server) {
    let node = site.node("t.trimmed").await;
    node.publish(0..50).await;
    let stored = async || server.stored("t.trimmed").await;
    let Some(all) = stored().await else { return };
    assert_eq!(all, 50);
    let (mut quick, mut slow) = (node.join("quick"), node.join("slow"));
    let mut behind = take(&mut slow, 30).await;
    finish(take(&mut quick, 50).await);
    // One that has been handed out twice must not be mistaken for a later one.
    drop(behind.remove(10));
    let rest = take(&mut slow, 21).await;
    let (held, rest): (Vec<_>, _) = rest.into_iter().partition(|it| number(&it.event) == 10);
    finish(behind.into_iter().chain(rest));
    until("the first ten are gone", async || stored().await <= Some(40)).await;
    // Nor must the trimming itself make the server forget it.
    node.publish(50..60).await;
    finish(take(&mut slow, 10).await);
    finish(take(&mut quick, 10).await);
    gets_nothing(&mut slow, LONG / 4).await;
    soon(quick.leave()).await.unwrap();
    assert_eq!(stored().await, Some(50));
    drop(held);
    assert_eq!(finish(take(&mut slow, 1).await), [10]);
    until("all are gone", async || stored().await == Some(0)).await;
}

pub async fn events_of_any_size_pass(site: &Site, server: &impl Server) {
    let node = site.node("t.sizes").await;
    // A prime length, so that no two pieces are alike.
    let pattern: Vec<u8> = (0..65_521).map(|_| rand::random()).collect();
    let bytes = Bytes::from(pattern.repeat(1100));
    let sizes = [0, 1, MIB / 4, MIB / 4 + 1, MIB - 1, MIB, 3 * MIB + 7, 65 * MIB];
    for answer in sizes.map(|size| node.carrier.publish("t.sizes", bytes.slice(..size))) {
        answer.await.unwrap();
    }
    let mut member = node.join("g");
    let mut events = take(&mut member, sizes.len()).await;
    // A large one can be handed out twice too.
    events.sort_by_key(|handed| handed.event.len());
    drop(events.remove(6));
    let again = take(&mut member, 1).await.remove(0);
    events.insert(6, again);
    for (handed, size) in events.into_iter().zip(sizes) {
        assert!(handed.event == bytes[..size], "{size} bytes came as {}", handed.event.len());
        handed.ack.done();
    }
    until("no piece is left", async || server.stored("t.sizes").await.unwrap_or(0) == 0).await;
}
