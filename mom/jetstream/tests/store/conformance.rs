//! The promises of [`Backend`], each tried on every backend.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tactus_model::{RunId, Selection, Status, Terms, attributes};
use tactus_mom::backend::{Intake, Stored};

use crate::harness::*;

macro_rules! on_every_backend {
    ($($promise:ident,)*) => {$(
        mod $promise {
            #[tokio::test]
            async fn disk() {
                super::$promise(super::Site::disk().await).await;
            }

            #[tokio::test]
            async fn jetstream() {
                super::$promise(super::Site::jetstream().await).await;
            }
        }
    )*};
}

on_every_backend! {
    bytes_of_any_size_come_back_and_leave_nothing_behind,
    a_backlog_is_handed_out_in_order_and_in_parts,
    what_is_given_back_goes_first_to_the_next_subscriber,
    one_run_stands_for_all_with_its_key,
    the_results_of_ordered_runs_are_stored_in_order,
    a_listing_has_the_running_the_queued_and_the_last_to_end,
    a_dead_letter_is_replayed_or_discarded,
    a_crash_repeats_a_run_unless_it_was_claimed,
    results_expire_by_their_own_terms_with_their_keys,
    a_removed_workflow_fails_its_runs_until_it_is_back,
}

async fn bytes_of_any_size_come_back_and_leave_nothing_behind(store: Site) {
    let mut subscription = store.subscribe("w");
    for length in [0, 16 << 10, (16 << 10) + 1, 1 << 20, (3 << 20) + 5] {
        let [input, output] =
            [(); 2].map(|()| Stored { attributes: noise(100 << 10), body: noise(length) });
        let is = |one: &Stored, other: &Stored| {
            one.body == other.body && one.attributes == other.attributes
        };
        let run = store.accept(Intake { event: input.clone(), ..intake("") }).await.unwrap().run;
        assert!(is(&store.read(run).await.unwrap().1, &input));
        let handout = take(&mut subscription, 1).await.remove(0);
        assert!(handout.run == run && is(&handout.event, &input));
        refused(store.discard(run).await, 409, "has not ended");
        handout.receipt.finish(Some(3), Ok(Some(output.clone())));
        let record = ended(&*store, run).await;
        assert_eq!((record.status, record.version), (Status::Succeeded, Some(3)));
        assert!(is(&store.read(run).await.unwrap().1, &output));
        store.discard(run).await.unwrap();
        refused(store.find(run).await, 404, "no stored run");
    }
    store.until_empty().await;
}

async fn a_backlog_is_handed_out_in_order_and_in_parts(store: Site) {
    let of = |index| Intake {
        workflow: if index % 5 == 0 { "other" } else { "w" }.into(),
        ..intake("")
    };
    let mut runs = accept_each(&*store, (0..400).map(of)).await;
    runs = (0..).zip(runs).filter(|(index, _)| index % 5 != 0).map(|(_, run)| run).collect();
    let (mut subscription, mut seen) = (store.subscribe("w"), Vec::new());
    while seen.len() < runs.len() {
        let handouts = take(&mut subscription, 1).await;
        assert!(handouts.len() <= 256);
        seen.extend(ids(&handouts));
        handouts.into_iter().for_each(|handout| handout.receipt.finish(None, Ok(None)));
    }
    assert_eq!(seen, runs);
    until_counts(&*store, [80, 320, 0]).await;
    assert!(store.find(runs[0]).await.unwrap().dropped);
}

async fn what_is_given_back_goes_first_to_the_next_subscriber(store: Site) {
    let runs = accept_each(&*store, ["a", "b", "c"].map(at_most_once)).await;
    let mut first = store.subscribe("w");
    let mut handouts = take(&mut first, 3).await;
    let mut second = store.subscribe("w");
    let (mut next, later) = (second.next(), store.accept(intake("d")).await.unwrap().run);
    handouts[0].receipt.claim().await.unwrap();
    assert!((&mut next).now_or_never().is_none());

    let in_progress = handouts.remove(1);
    drop((handouts, first));
    let mut handouts = soon(next).await.unwrap();
    handouts.extend(take(&mut second, 3 - handouts.len()).await);
    assert_eq!(ids(&handouts), [runs[0], runs[2], later]);
    handouts.into_iter().chain([in_progress]).for_each(echo);
    until_counts(&*store, [0, 4, 0]).await;
}

async fn one_run_stands_for_all_with_its_key(store: Site) {
    let key = "order 7.*>";
    let offers = [(); 8].map(|()| store.accept(keyed(key, noise(20_000))));
    let records = try_join_all(offers).await.unwrap();
    let run = records[0].run;
    assert!(records.iter().all(|record| record.run == run));
    take(&mut store.subscribe("w"), 1).await.into_iter().for_each(echo);
    until_counts(&*store, [0, 1, 0]).await;
    let again = store.accept(keyed(key, "")).await.unwrap();
    assert_eq!((again.run, again.status), (run, Status::Succeeded));

    store.discard(run).await.unwrap();
    store.until_empty().await;
    let fresh =
        accept_each(&*store, [keyed(key, ""), Intake { workflow: "x".into(), ..keyed(key, "") }])
            .await;
    assert!(!fresh.contains(&run) && fresh[0] != fresh[1]);
}

async fn the_results_of_ordered_runs_are_stored_in_order(store: Site) {
    let mut key = Vec::new();
    attributes::push(&mut key, attributes::KEY.as_bytes(), b"pump");
    let event = |length| Stored { attributes: key.clone().into(), body: noise(length) };
    let intakes = [4 << 20, 1].map(|length| Intake { event: event(length), ..intake("") });
    let runs = accept_each(&*store, intakes).await;
    take(&mut store.subscribe("w"), 2).await.into_iter().for_each(echo);
    ended(&*store, runs[1]).await;
    assert_eq!(store.find(runs[0]).await.unwrap().status, Status::Succeeded);
}

async fn a_listing_has_the_running_the_queued_and_the_last_to_end(store: Site) {
    let runs = accept_each(&*store, [""; 12].map(intake)).await;
    let mut subscription = store.subscribe("w");
    let mut handouts = take(&mut subscription, 12).await;
    for (index, handout) in handouts.drain(..9).enumerate() {
        (if index % 4 == 0 { fail } else { echo })(handout);
        ended(&*store, runs[index]).await;
    }
    until_counts(&*store, [3, 6, 3]).await;
    handouts[1].receipt.set_begun(true);
    let is_running = async || store.find(runs[10]).await.unwrap().status == Status::Running;
    eventually("it runs", async || is_running().await.then_some(())).await;

    for (status, limit, wanted) in [
        (None, 6, &[10, 9, 11, 8, 7, 6][..]),
        (None, 2, &[10, 9]),
        (Some(Status::Running), 9, &[10]),
        (Some(Status::Queued), 9, &[9, 11]),
        (Some(Status::Failed), 2, &[8, 4]),
        (Some(Status::Succeeded), 99, &[7, 6, 5, 3, 2, 1]),
    ] {
        let wanted: Vec<RunId> = wanted.iter().map(|&index| runs[index]).collect();
        assert_eq!(listed(&*store, status, limit).await, wanted, "{status:?}");
    }
    for other in ["x", "*", ">", "a b", ""] {
        let listing =
            store.list(Selection { workflow: Some(other.into()), ..all() }).await.unwrap();
        assert!(listing.runs.is_empty() && listing.unfinished + listing.failed == 0);
    }
}

async fn a_dead_letter_is_replayed_or_discarded(store: Site) {
    let body = noise(600_000);
    let runs =
        accept_each(&*store, [intake(body.clone()), intake(body.clone()), at_most_once("")]).await;
    let mut subscription = store.subscribe("w");
    refused(store.replay(runs[0], None).await, 409, "has not failed");
    take(&mut subscription, 3).await.into_iter().for_each(fail);
    until_counts(&*store, [0, 0, 3]).await;
    let (record, input) = store.read(runs[0]).await.unwrap();
    assert!(record.error.unwrap().run == Some(runs[0].to_string()) && input.body == body);
    refused(store.replay(runs[0], Some(Duration::ZERO)).await, 409, "`max_age`");
    refused(store.replay(runs[2], None).await, 409, "`at-most-once`");

    let later = store.accept(intake("")).await.unwrap().run;
    let (one, other) = tokio::join!(store.replay(runs[0], None), store.replay(runs[0], None));
    assert!(one.is_ok() != other.is_ok());
    let handouts = take(&mut subscription, 2).await;
    assert!(ids(&handouts) == [later, runs[0]] && handouts[1].event.body == body);
    handouts.into_iter().for_each(echo);
    until_counts(&*store, [0, 2, 2]).await;
    try_join_all(runs.iter().chain([&later]).map(|&run| store.discard(run))).await.unwrap();
    store.until_empty().await;
}

async fn a_crash_repeats_a_run_unless_it_was_claimed(store: Site) {
    let runs = accept_each(&*store, [intake("a"), at_most_once("b"), at_most_once("c")]).await;
    let mut subscription = store.subscribe("w");
    let handouts = take(&mut subscription, 3).await;
    handouts[1].receipt.claim().await.unwrap();
    let store = store.restart().await;
    let mut subscription = store.subscribe("w");
    assert_eq!(ids(&take(&mut subscription, 2).await), [runs[0], runs[2]]);
    let error = ended(&*store, runs[1]).await.error;
    refused(error.map_or(Ok(()), Err), 503, "forbids another try");
}

async fn results_expire_by_their_own_terms_with_their_keys(store: Site) {
    let brief = |key| {
        let (intake, keep) = (keyed(key, noise(300_000)), Duration::from_millis(300));
        Intake {
            terms: Terms { keep_succeeded: keep, keep_failed: keep, ..intake.terms },
            ..intake
        }
    };
    let runs = accept_each(&*store, [intake(""), brief("a"), brief("b")]).await;
    let handouts = take(&mut store.subscribe("w"), 3).await;
    handouts.into_iter().zip([echo, echo, fail]).for_each(|(handout, end)| end(handout));
    until_counts(&*store, [0, 1, 0]).await;
    refused(store.find(runs[1]).await, 404, "expire");
    store.discard(runs[0]).await.unwrap();
    store.until_empty().await;
    assert_ne!(store.accept(brief("a")).await.unwrap().run, runs[1]);
}

async fn a_removed_workflow_fails_its_runs_until_it_is_back(store: Site) {
    let mut subscription = store.subscribe("w");
    let out = accept_each(&*store, ["a", "b"].map(intake)).await;
    let mut handouts = take(&mut subscription, 2).await;
    drop(subscription);
    let waiting = store.accept(intake("c")).await.unwrap().run;
    insist(|| store.abandon("w")).await;
    refused(store.find(waiting).await.unwrap().error.map_or(Ok(()), Err), 404, "was removed");

    echo(handouts.remove(0));
    drop(handouts);
    store.accept(intake("late")).await.unwrap();
    until_counts(&*store, [0, 1, 3]).await;
    let mut subscription = store.subscribe("w");
    let next = subscription.next();
    store.replay(out[1], None).await.unwrap();
    assert_eq!(ids(&soon(next).await.unwrap()), [out[1]]);
}
