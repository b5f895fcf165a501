//! Accepting connections on a loop.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use hyper_util::server::{conn::auto, graceful::GracefulShutdown};
use tokio::net::TcpListener;
use tokio::task::spawn_local;

use super::reply;
use super::routes::{Reach, Routes};
use crate::Workflow;

/// Runs HTTP/2's streams on the loop of their connection.
#[derive(Clone, Copy)]
struct ThisLoop;

impl<F: Future + 'static> hyper::rt::Executor<F> for ThisLoop {
    fn execute(&self, stream: F) {
        spawn_local(stream);
    }
}

/// Serves `listener` until `stop`, and then until the requests in progress have been answered.
pub async fn serve<W: Workflow>(
    listener: TcpListener,
    routes: Rc<Routes<W>>,
    reach: Reach,
    stop: impl Future,
) {
    let (protocols, connections) = (auto::Builder::new(ThisLoop), GracefulShutdown::new());
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stop => break,
        };
        let Ok((stream, _)) = accepted else {
            // Out of descriptors, most likely. Trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        // It fails only on a connection that is dead already.
        let _ = stream.set_nodelay(true);
        let routes = routes.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let routes = routes.clone();
            let only_head = request.method() == Method::HEAD;
            async move {
                Ok::<_, Infallible>(reply::frame(routes.answer(request, reach).await, only_head))
            }
        });
        let connection = protocols.serve_connection(TokioIo::new(stream), service).into_owned();
        spawn_local(connections.watch(connection));
    }
    drop(listener);
    connections.shutdown().await;
}
