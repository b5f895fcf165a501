//! Accepting connections on a loop.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::Write;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::service::{Service, service_fn};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::{conn::auto, graceful::GracefulShutdown};
use tactus_model::Problem;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use super::routes::{Reach, Routes};
use super::{BoxError, reply};
use crate::Workflow;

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
    /// How long one may be without a request. It then speaks HTTP/1.1 alone, which has such a limit.
    pub patience: Option<Duration>,
}

impl Door {
    /// Serves until `stop`, and then until the requests in progress have been answered.
    pub async fn serve<S, B>(self, service: S, stop: impl Future)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone + 'static,
        B: Body<Error: Into<BoxError>> + 'static,
    {
        let (mut protocols, connections) = (auto::Builder::new(ThisLoop), GracefulShutdown::new());
        if self.patience.is_some() {
            protocols = protocols.http1_only();
            protocols.http1().timer(TokioTimer::new()).header_read_timeout(self.patience);
        }
        let mut stop = pin!(stop);
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                _ = &mut stop => break,
            };
            match accepted {
                Ok((stream, _)) if connections.count() >= self.limit.get() => {
                    turn_away(stream, self.limit.get());
                }
                Ok((stream, _)) => {
                    // It fails only on a connection that is dead already.
                    let _ = stream.set_nodelay(true);
                    let connection =
                        protocols.serve_connection(TokioIo::new(stream), service.clone());
                    spawn_local(connections.watch(connection.into_owned()));
                }
                // Out of descriptors, most likely. Trying again at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        drop(self.listener);
        connections.shutdown().await;
    }
}

/// Says why without waiting for a request, which would take the descriptor that is not there.
fn turn_away(stream: TcpStream, limit: usize) {
    let detail = format!("this port has its limit of {limit} connections");
    let body = Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).response().into_body();
    let head = format!(
        "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: {}\r\ncontent-length: {}\r\n\r\n",
        Problem::CONTENT_TYPE,
        body.len(),
    );
    let _ =
        stream.into_std().and_then(|mut stream| stream.write(&[head.as_bytes(), &body].concat()));
}

/// Serves the workflows in `routes` at `door`.
pub async fn serve<W: Workflow>(
    door: Door,
    routes: Rc<Routes<W>>,
    reach: Reach,
    stop: impl Future,
) {
    let service = service_fn(move |request: Request<Incoming>| {
        let (routes, only_head) = (routes.clone(), request.method() == Method::HEAD);
        async move { Ok(reply::frame(routes.answer(request, reach).await, only_head)) }
    });
    door.serve(service, stop).await;
}
