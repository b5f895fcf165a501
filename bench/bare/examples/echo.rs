//! Collects each request's whole body and sends it back: the floor for any platform on hyper.
//! Prints its URL once it serves.

use std::{env, error::Error, sync::Arc};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::TcpSocket, runtime::Builder};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::ring};

const USAGE: &str = "usage: echo current-thread|multi-thread [http2 | tls CERTIFICATE KEY]";

enum Door {
    Http1,
    Http2,
    Tls(TlsAcceptor),
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let mut builder = match arguments.first() {
        Some(&"current-thread") => Builder::new_current_thread(),
        Some(&"multi-thread") => Builder::new_multi_thread(),
        _ => return Err(USAGE.into()),
    };
    let door = match arguments[1..] {
        [] => Door::Http1,
        ["http2"] => Door::Http2,
        ["tls", certificate, key] => {
            #[expect(deprecated, reason = "no handshake is timed, and ring builds in seconds")]
            let config = ServerConfig::builder_with_provider(ring::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(
                    vec![CertificateDer::from_pem_file(certificate)?],
                    PrivateKeyDer::from_pem_file(key)?,
                )?;
            Door::Tls(Arc::new(config).into())
        }
        _ => return Err(USAGE.into()),
    };
    builder.enable_io().build()?.block_on(serve(door))
}

async fn serve(door: Door) -> Result<(), Box<dyn Error>> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    // With the usual 128, some of a thousand clients connect late, and h2load never stops those.
    let listener = socket.listen(4096)?;
    let scheme = if matches!(door, Door::Tls(_)) { "https" } else { "http" };
    println!("{scheme}://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (http1, echo) = (http1::Builder::new(), service_fn(echo));
        // The results are dropped: a load ends by hanging up, and counts real errors itself.
        match &door {
            Door::Http1 => drop(tokio::spawn(http1.serve_connection(TokioIo::new(stream), echo))),
            Door::Http2 => {
                let http2 = http2::Builder::new(TokioExecutor::new());
                tokio::spawn(http2.serve_connection(TokioIo::new(stream), echo));
            }
            Door::Tls(acceptor) => {
                let handshake = acceptor.accept(stream);
                tokio::spawn(async move {
                    http1.serve_connection(TokioIo::new(handshake.await.ok()?), echo).await.ok()
                });
            }
        }
    }
}

async fn echo(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    Ok(Response::new(Full::new(body)))
}
