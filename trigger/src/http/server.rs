//! Accepting connections on a loop.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{self, Write};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use hyper::body::{Body, Incoming};
use hyper::service::{Service, service_fn};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustix::net::sockopt::set_tcp_user_timeout;
use tactus_model::{Problem, attributes};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::meter::{HEAD_LIMIT, LEAST_PROGRESS, Meter, Metered};
use super::routes::{Reach, Routes};
use super::{BoxError, Certificate, reply};
use crate::Workflow;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

/// Runs HTTP/2's streams on the loop of their connection.
#[derive(Clone, Copy)]
struct ThisLoop;

impl<F: Future + 'static> hyper::rt::Executor<F> for ThisLoop {
    fn execute(&self, stream: F) {
        spawn_local(stream);
    }
}

/// A port, with a bound on its connections so that it cannot use up another port's descriptors.
pub struct Door {
    /// Where they come from.
    pub listener: TcpListener,
    /// How many may be open. It may change at any time.
    pub limit: Rc<Cell<usize>>,
    /// How long one may be without a request.
    pub idle: Duration,
    /// While there is one, the port needs TLS.
    pub certificate: Certificate,
    /// Whether clients on this machine may do without that.
    pub spares_locals: bool,
}

/// What every connection of a door needs.
#[derive(Clone)]
struct Host<S> {
    protocols: Rc<auto::Builder<ThisLoop>>,
    service: S,
    idle: Duration,
}

impl Door {
    /// Serves until `stop`, and then until the requests in progress have been answered.
    pub async fn serve<S, B>(self, service: S, stop: impl Future)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone + 'static,
        B: Body<Error: Into<BoxError>> + Unpin + 'static,
    {
        let (mut protocols, connections) = (auto::Builder::new(ThisLoop), GracefulShutdown::new());
        protocols.http2().max_header_list_size(2 * attributes::MAX_SIZE as u32);
        let (host, mut stop) =
            (Host { protocols: protocols.into(), service, idle: self.idle }, pin!(stop));
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                _ = &mut stop => break,
            };
            let Ok((stream, peer)) = accepted else {
                // Out of descriptors, most likely. Trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            if connections.count() >= self.limit.get() {
                turn_away(stream, self.limit.get());
                continue;
            }
            // They fail only on a connection that is dead already.
            let _ = stream.set_nodelay(true);
            // Only the kernel sees whether a client is still taking from a full buffer.
            let _ = set_tcp_user_timeout(&stream, LEAST_PROGRESS.1.as_millis() as u32);
            let (host, watcher) = (host.clone(), connections.watcher());
            let Some(acceptor) = self.certificate.acceptor() else {
                spawn_local(host.converse(stream, watcher));
                continue;
            };
            let is_local = peer.ip().to_canonical().is_loopback()
                || stream.local_addr().is_ok_and(|own| own.ip() == peer.ip());
            let is_spared = self.spares_locals && is_local;
            spawn_local(async move {
                let mut first = [0];
                timeout(HEAD_LIMIT, stream.peek(&mut first)).await??;
                match first {
                    [HANDSHAKE] => {
                        host.converse(
                            timeout(HEAD_LIMIT, acceptor.accept(stream)).await??,
                            watcher,
                        )
                        .await;
                    }
                    _ if is_spared => host.converse(stream, watcher).await,
                    _ => timeout(Duration::from_secs(1), insist_on_tls(stream)).await??,
                }
                io::Result::Ok(())
            });
        }
        drop(self.listener);
        connections.shutdown().await;
    }
}

impl<S, B> Host<S>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + 'static,
    B: Body<Error: Into<BoxError>> + Unpin + 'static,
{
    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        watcher: Watcher,
    ) {
        let (meter, Self { protocols, service, idle }) = (Rc::<Meter>::default(), self);
        let (stream, counted) =
            (TokioIo::new(Metered { stream, meter: meter.clone() }), meter.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let at_work = counted.begin(request.version() == Version::HTTP_2);
            service.call(request).map_ok(|response| response.map(|body| at_work.answer(body)))
        });
        // A task of its own, so that no request pays for polling the timer.
        let mut connection =
            spawn_local(watcher.watch(protocols.serve_connection(stream, service).into_owned()));
        tokio::select! {
            _ = &mut connection => {}
            () = meter.overdue(idle) => connection.abort(),
        }
    }
}

/// Says why without waiting for a request, which would take the descriptor that is not there.
fn turn_away(stream: TcpStream, limit: usize) {
    let detail = format!("this port has its limit of {limit} connections");
    let refusal = reply::raw(&Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
    let _ = stream.into_std().and_then(|mut stream| stream.write(&refusal));
}

async fn insist_on_tls(mut stream: TcpStream) -> io::Result<()> {
    stream
        .write_all(&reply::raw(&Problem::new(
            StatusCode::BAD_REQUEST,
            "this port needs TLS; use https://",
        )))
        .await?;
    stream.shutdown().await?;
    // To close on unread bytes would reset the connection, and lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

/// Serves the workflows in `routes` at `door`.
pub async fn serve<W: Workflow>(
    door: Door,
    routes: Rc<Routes<W>>,
    reach: Reach,
    stop: impl Future,
) {
    let service = service_fn(move |request: Request<Incoming>| {
        let only_head = request.method() == Method::HEAD;
        routes
            .clone()
            .answer(request, reach)
            .map(move |response| Ok(reply::frame(response, only_head)))
    });
    door.serve(service, stop).await;
}
