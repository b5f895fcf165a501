//! Connections to Redis. Each call has one to itself, as a read blocks it and a large event fills it.

use std::cell::RefCell;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, RedisError, RedisResult};

use crate::server::{PATIENCE, Result, unavailable};

pub struct Pool {
    client: Client,
    idle: RefCell<Vec<MultiplexedConnection>>,
}

impl Pool {
    pub fn new(url: &str, login: Option<&str>) -> Result<Self> {
        // A reply may be too large for any one timeout, so it is TCP that notices a dead peer.
        let probes = TcpKeepalive::new().with_time(PATIENCE).with_interval(Duration::from_secs(1));
        let tcp = TcpSettings::default()
            .set_nodelay(true)
            .set_keepalive(probes)
            .set_user_timeout(2 * PATIENCE);
        let client = url.into_connection_info().and_then(|to| {
            let settings = to.redis_settings().clone();
            let settings = match login.map(|login| (login, login.split_once(':'))) {
                Some((_, Some((user, password)))) => {
                    settings.set_username(user).set_password(password)
                }
                Some((password, None)) => settings.set_password(password),
                None => settings,
            };
            Client::open(to.set_redis_settings(settings).set_tcp_settings(tcp))
        });
        let client = client.map_err(|error| unavailable(format!("bad URL for Redis: {error}")))?;
        Ok(Self { client, idle: RefCell::default() })
    }

    /// A connection is kept only if all went well: not after an error, nor if this is cancelled.
    pub async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut MultiplexedConnection) -> RedisResult<T>,
    ) -> Result<T> {
        let attempt = async {
            let idle = self.idle.borrow_mut().pop();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let answer = work(&mut connection).await?;
            self.idle.borrow_mut().push(connection);
            Ok(answer)
        };
        attempt.await.map_err(|error: RedisError| {
            // What broke one has most likely broken them all.
            self.idle.borrow_mut().clear();
            unavailable(format!("Redis at {}: {error}", self.client.get_connection_info().addr()))
        })
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE / 2))
            .set_response_timeout(None);
        self.client.get_multiplexed_async_connection_with_config(&config).await
    }
}
