//! From a node's settings to the client's.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{ConnectOptions, Event, ServerAddr};
use tactus_model::{Nats, NatsTls};
use tokio::sync::watch;

use crate::PATIENCE;

/// A silent server is pinged this often, and left for another at the third ping.
const PING: Duration = Duration::from_millis(700);

pub(crate) fn servers(settings: &Nats) -> io::Result<Vec<ServerAddr>> {
    if settings.urls.is_empty() {
        return Err(invalid("no NATS server is named"));
    }
    // By its place, as a URL may hold a password.
    let parse = |(place, url): (usize, &String)| {
        url.parse().map_err(|error| invalid(format!("NATS URL {place} is not valid: {error}")))
    };
    (1..).zip(&settings.urls).map(parse).collect()
}

pub(crate) async fn of(
    settings: &Nats,
    servers: &[ServerAddr],
    login: Option<&str>,
    trouble: watch::Sender<Option<String>>,
) -> io::Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .retry_on_initial_connect()
        .max_reconnects(None)
        .reconnect_delay_callback(|attempts| {
            Duration::from_millis(25 * attempts.saturating_sub(1).min(10) as u64)
        })
        .connection_timeout(PATIENCE)
        .request_timeout(Some(PATIENCE))
        .ping_interval(PING)
        .event_callback(move |event| {
            match event {
                Event::Connected => drop(trouble.send_replace(None)),
                Event::ClientError(_) | Event::ServerError(_) => {
                    trouble.send_replace(Some(event.to_string()));
                }
                _ => {}
            }
            async {}
        });
    let login = login.map(|login| {
        login.split_once(':').map_or((login, None), |(user, rest)| (user, Some(rest)))
    });
    if let Some((user, password)) =
        login.or_else(|| servers.iter().find_map(|url| Some((url.username()?, url.password()))))
    {
        options = match password {
            Some(password) => options.user_and_password(user.into(), password.into()),
            None => options.token(user.into()),
        };
    }
    if let Some(path) = &settings.credentials {
        options = options.credentials_file(path).await.map_err(|error| unusable(path, error))?;
    }
    if let Some(NatsTls { ca, cert, key }) = &settings.tls {
        options = options.require_tls(true);
        if let Some(ca) = ca {
            options = options.add_root_certificates(readable(ca)?);
        }
        match (cert, key) {
            (Some(cert), Some(key)) => {
                options = options.add_client_certificate(readable(cert)?, readable(key)?);
            }
            (None, None) => {}
            _ => return Err(invalid("TLS to NATS needs both `cert` and `key`, or neither")),
        }
    }
    Ok(options)
}

/// The client reads these at each attempt, where a mistake would look like an outage.
fn readable(path: &Path) -> io::Result<PathBuf> {
    std::fs::File::open(path).map(|_| path.into()).map_err(|error| unusable(path, error))
}

fn unusable(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot use {} for NATS: {error}", path.display()))
}

fn invalid(why: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why.to_string())
}
