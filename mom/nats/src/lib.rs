//! The one place that connects to NATS, and says in a [`Problem`] why a call to it failed.

mod options;
mod writes;

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::stream::{Config, Stream};
use async_nats::jetstream::{Context, ContextBuilder};
use http::StatusCode;
use tactus_model::Problem;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

/// How long a request waits for its answer.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// A connection that comes back by itself. Its clones share it.
#[derive(Clone)]
pub struct Nats {
    /// While it is disconnected, this holds requests back and sends them later, even those that
    /// have timed out. [`call`](Self::call) does not make them.
    pub client: Client,
    /// Its requests time out after [`PATIENCE`].
    pub jetstream: Context,
    /// Where the connection's I/O runs.
    pub runtime: Handle,
    /// Without their passwords.
    servers: Arc<[String]>,
    /// Why the last attempt to connect failed. It changes with every event of the connection.
    trouble: watch::Receiver<Option<String>>,
}

/// Returns at once, even if no server is up: only bad settings are an error. The connection runs
/// on the caller's runtime. Servers show it as `name`.
pub async fn connect(settings: &tactus_model::Nats, name: &str) -> io::Result<Nats> {
    connect_as(settings, name, None).await
}

/// The same, with a `login` that is `user:password` or a token.
pub async fn connect_as(
    settings: &tactus_model::Nats,
    name: &str,
    login: Option<&str>,
) -> io::Result<Nats> {
    let servers = options::servers(settings)?;
    let (events, trouble) = watch::channel(None);
    let options = options::of(settings, &servers, login, events).await?.name(name);
    let client = options.connect(&servers[..]).await.map_err(io::Error::other)?;
    let jetstream =
        ContextBuilder::new().timeout(PATIENCE).ack_timeout(PATIENCE).build(client.clone());
    let servers = servers.iter().map(|url| format!("{}:{}", url.host(), url.port())).collect();
    Ok(Nats { client, jetstream, runtime: Handle::current(), servers, trouble })
}

impl Nats {
    /// Whether a server is at the other end, which does not mean that JetStream has a quorum.
    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
            && self.client.try_server_info().is_some()
    }

    /// Returns once it is connected.
    pub async fn connected(&self) {
        let mut events = self.trouble.clone();
        while !self.is_connected() {
            // The client may send its event before it shows the new state.
            let _ = timeout(Duration::from_millis(50), events.changed()).await;
        }
    }

    /// How many copies a new stream should have: 3, 2 on a cluster of two, and 1 on a lone
    /// server. It is never 1 before a server has answered.
    pub fn replicas(&self) -> usize {
        match self.client.try_server_info() {
            Some(server) if server.cluster.is_none() => 1,
            Some(server) if server.connect_urls.len().max(self.servers.len()) == 2 => 2,
            _ => 3,
        }
    }

    /// Makes a request once there is a connection, and gives both [`PATIENCE`] in all.
    pub async fn call<T, E: Display>(
        &self,
        request: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, Problem> {
        let answer = timeout(PATIENCE, async {
            self.connected().await;
            request.await
        });
        match answer.await {
            Ok(answer) => answer.map_err(|error| self.problem(error)),
            Err(_) => Err(self.problem("it did not answer, and may have lost its quorum")),
        }
    }

    /// The stream of that name, which is made with [`replicas`](Self::replicas) copies if there is
    /// none. One that has fewer gets more, if the servers can take them.
    pub async fn stream(&self, config: Config) -> Result<Stream, Problem> {
        let stream = self.call(async {
            self.jetstream
                .get_or_create_stream(Config { num_replicas: self.replicas(), ..config })
                .await
        });
        let stream = stream.await?;
        let found = &stream.cached_info().config;
        if found.num_replicas < self.replicas() {
            let wider = Config { num_replicas: self.replicas(), ..found.clone() };
            // It serves as it is, and the next to open it tries again.
            let _ = self.call(self.jetstream.update_stream(wider)).await;
        }
        Ok(stream)
    }

    /// A 503 for a request that failed. If there is no connection, it gives that as the cause.
    pub fn problem(&self, error: impl Display) -> Problem {
        let detail = if self.is_connected() {
            format!("NATS JetStream is not available: {error}")
        } else {
            let cause = self.trouble.borrow().as_ref().map(|cause| format!(": {cause}"));
            let servers = self.servers.join(", ");
            format!("NATS cannot be reached at {servers}{}", cause.unwrap_or_default())
        };
        Problem { retry_after: Some(1), ..Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail) }
    }
}
