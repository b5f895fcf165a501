//! Connecting to real servers, and to none.

use async_nats::jetstream::stream::Config;
use tactus_model::{Nats, NatsTls};
use tactus_nats::connect;

#[tokio::test]
async fn a_call_names_the_cause_while_the_server_is_down_and_works_once_it_is_up() {
    let mut server = tactus_testbed::Nats::start(1);
    server.kill(0);
    let url = server.urls()[0].replace("//", "//ann:secret@");
    let nats = connect(&Nats { urls: vec![url], ..Nats::default() }, "a").await.unwrap();
    let config = Config { name: "s".into(), ..Config::default() };
    let problem = nats.stream(config.clone()).await.unwrap_err();
    assert!(problem.status == 503 && !nats.is_connected());
    assert!(problem.detail.starts_with("NATS cannot be reached at 127."), "{problem}");
    assert!(!problem.detail.contains("secret"));

    server.restart(0);
    server.wait();
    nats.connected().await;
    assert_eq!(nats.stream(config).await.unwrap().cached_info().config.num_replicas, 1);
}

#[tokio::test]
async fn bad_settings_are_refused_at_once() {
    let good = Nats { urls: vec!["nats://127.0.0.1:1".into()], ..Nats::default() };
    let tls = |tls| Nats { tls: Some(tls), ..good.clone() };
    for (settings, words) in [
        (Nats::default(), "no NATS server"),
        (Nats { urls: vec!["ftp://127.0.0.1".into()], ..good.clone() }, "URL 1 is not valid"),
        (Nats { credentials: Some("no.creds".into()), ..good.clone() }, "cannot use no.creds"),
        (tls(NatsTls { ca: Some("no.pem".into()), ..NatsTls::default() }), "cannot use no.pem"),
        (tls(NatsTls { key: Some("a.pem".into()), ..NatsTls::default() }), "both `cert` and `key`"),
    ] {
        let error = connect(&settings, "a").await.err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}
