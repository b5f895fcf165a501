//! What docs/backends.md promises, of each real server. The cases share one server and run at once,
//! as most of them wait for a lease.
#![expect(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the failure")]

mod cases;
mod outages;
mod servers;
mod site;

use tactus_testbed::{Kafka, Nats, Redis};

use crate::servers::Server;
use crate::site::Site;

async fn suite(mut server: impl Server) {
    let site = &Site(server.settings());
    tokio::join!(
        cases::every_group_gets_each_event_and_one_member_does(site),
        cases::events_wait_for_their_group(site, server.keeps_order()),
        cases::a_dropped_ack_has_only_that_event_repeated(site),
        cases::each_event_is_done_once_amid_drops_and_delays(site),
        cases::a_member_that_leaves_passes_on_what_is_open(site),
        cases::a_slow_event_is_not_repeated(site),
        cases::a_killed_members_event_goes_to_another(site),
        cases::bad_requests_are_refused(site, server.limit()),
        cases::only_what_every_group_is_done_with_is_deleted(site, &server),
    );
    cases::events_of_any_size_pass(site, &server).await;
    outages::a_crash_is_reported_and_loses_nothing(site, &mut server).await;
}

#[tokio::test]
async fn kafka() {
    suite(Kafka::start()).await;
}

#[tokio::test]
async fn nats() {
    tokio::join!(suite(Nats::start(1)), outages::a_nats_cluster_outlasts_a_server(Nats::start(3)));
}

#[tokio::test]
async fn redis() {
    suite(Redis::start()).await;
}
