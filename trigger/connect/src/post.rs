//! Posting to one URL, on a connection that is kept.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{HeaderMap, Request, Uri, header};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::{Result, text};

const PATIENCE: Duration = Duration::from_secs(10);

type Connection = SendRequest<Full<Bytes>>;

/// It follows no redirect.
pub struct Poster {
    url: Uri,
    tls: Option<Arc<ClientConfig>>,
    connection: Option<Connection>,
}

impl Poster {
    /// It connects when it first needs to.
    pub fn new(url: Uri, tls: Option<Arc<ClientConfig>>) -> Self {
        Self { url, tls, connection: None }
    }

    /// Any status but 2xx is an error.
    pub async fn post(&mut self, headers: HeaderMap, body: Bytes) -> Result {
        let mut request =
            Request::post(self.url.path_and_query().map_or("/", |path| path.as_str()));
        request.headers_mut().into_iter().for_each(|own| own.clone_from(&headers));
        let host = self.url.authority().map_or("", |authority| authority.as_str());
        let request = request.header(header::HOST, host).body(Full::new(body)).map_err(text)?;
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(kept) if !kept.is_closed() => kept,
                _ => self.connect().await?,
            };
            connection.ready().await.map_err(text)?;
            let (head, mut body) =
                connection.send_request(request).await.map_err(text)?.into_parts();
            while let Some(Ok(_)) = body.frame().await {}
            self.connection = Some(connection);
            if head.status.is_success() {
                Ok(())
            } else {
                Err(format!("it answered {}", head.status))
            }
        };
        timeout(PATIENCE, exchange)
            .await
            .map_err(|_| format!("it did not answer within {PATIENCE:?}"))?
    }

    async fn connect(&self) -> Result<Connection> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let stream = TcpStream::connect((host, port)).await.map_err(text)?;
        stream.set_nodelay(true).map_err(text)?;
        let Some(tls) = self.tls.clone() else { return converse(stream).await };
        let name = host.to_owned().try_into().map_err(text)?;
        converse(TlsConnector::from(tls).connect(name, stream).await.map_err(text)?).await
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Connection> {
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(text)?;
    tokio::spawn(driver);
    Ok(connection)
}
