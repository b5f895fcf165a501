//! The server's side of the Runtime API, version 2018-06-01.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, http};
use hyper_util::rt::TokioIo;
use rustix::process::Pid;
use serde_json::{Value, json};
use tactus_model::{TraceParent, attributes, show_size};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};

use super::peer;

const ERROR_TYPE: &str = "lambda-runtime-function-error-type";

type Reply = http::Result<Response<Full<Bytes>>>;
pub(super) type Waiter = oneshot::Sender<Invocation>;

pub(super) struct Invocation {
    pub id: String,
    /// In Unix time.
    pub deadline: Duration,
    pub arn: String,
    pub trace: Option<TraceParent>,
    pub body: Bytes,
}

pub(super) enum Said {
    Next(Waiter),
    /// With its media type.
    Answered(Bytes, String),
    Failed(String),
}

pub(super) struct Api {
    pub said: mpsc::UnboundedReceiver<Said>,
    desk: Rc<Desk>,
    server: JoinHandle<()>,
}

struct Desk {
    tell: mpsc::UnboundedSender<Said>,
    /// The id of the invocation that has no answer yet.
    open: RefCell<Option<String>>,
    max_body: usize,
}

impl Api {
    pub async fn bind() -> io::Result<(TcpListener, SocketAddr)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        listener.local_addr().map(|address| (listener, address))
    }

    /// Serves `program` and its descendants, and no one else.
    pub fn serve(listener: TcpListener, program: Pid, max_body: usize) -> Self {
        let (tell, said) = mpsc::unbounded_channel();
        let desk = Rc::new(Desk { tell, open: None.into(), max_body });
        let own = desk.clone();
        let server = spawn_local(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else { continue };
                if peer::belongs_to(&stream, program).unwrap_or(false)
                    && stream.set_nodelay(true).is_ok()
                {
                    let desk = own.clone();
                    let service = service_fn(move |request| desk.clone().answer(request));
                    spawn_local(
                        http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                    );
                }
            }
        });
        Self { said, desk, server }
    }

    pub fn hand(&self, waiter: Waiter, invocation: Invocation) {
        self.desk.open.replace(Some(invocation.id.clone()));
        // If it has hung up, its exit or its next request tells.
        drop(waiter.send(invocation));
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Desk {
    async fn answer(self: Rc<Self>, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let path = head.uri.path().strip_prefix("/2018-06-01/runtime/").unwrap_or_default();
        let is_open = |id: &str| self.open.borrow_mut().take_if(|open| open == id).is_some();
        let is_error = match (&head.method, &Vec::from_iter(path.split('/'))[..]) {
            (&Method::GET, ["invocation", "next"]) => return self.next().await,
            (&Method::POST, ["init", "error"]) => true,
            (&Method::POST, ["invocation", id, how @ ("response" | "error")]) => {
                if !is_open(id) {
                    return refusal(
                        StatusCode::BAD_REQUEST,
                        "InvalidRequestID",
                        "no such invocation is open",
                    );
                }
                *how == "error"
            }
            _ => return refusal(StatusCode::NOT_FOUND, "NotFound", "the API has no such path"),
        };
        let Ok(body) = Limited::new(body, self.max_body).collect().await else {
            let why = format!(
                "the response broke off, or is larger than `max_body`, which is {}",
                show_size(self.max_body)
            );
            drop(self.tell.send(Said::Failed(why.clone())));
            return refusal(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", &why);
        };
        // That is how a streamed response fails.
        let trailers =
            body.trailers().filter(|trailers| trailers.contains_key(ERROR_TYPE)).cloned();
        drop(self.tell.send(match trailers {
            Some(trailers) => failure(&trailers, b""),
            None if is_error => failure(&head.headers, &body.to_bytes()),
            None => {
                let media_type =
                    head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
                Said::Answered(body.to_bytes(), media_type.unwrap_or(attributes::JSON).into())
            }
        }));
        reply(StatusCode::ACCEPTED, &json!({ "status": "OK" }))
    }

    async fn next(&self) -> Reply {
        let (waiter, handed) = oneshot::channel();
        drop(self.tell.send(Said::Next(waiter)));
        let Ok(Invocation { id, deadline, arn, trace, body }) = handed.await else {
            return refusal(
                StatusCode::INTERNAL_SERVER_ERROR,
                "Stopping",
                "there will be no next event",
            );
        };
        let mut response = Response::builder()
            .header(CONTENT_TYPE, attributes::JSON)
            .header("Lambda-Runtime-Aws-Request-Id", id)
            .header("Lambda-Runtime-Deadline-Ms", deadline.as_millis() as u64)
            .header("Lambda-Runtime-Invoked-Function-Arn", arn);
        if let Some(TraceParent { trace, span, is_sampled }) = trace {
            let (high, low, sampled) =
                (trace >> 96, trace & (u128::MAX >> 32), u8::from(is_sampled));
            let xray = format!("Root=1-{high:08x}-{low:024x};Parent={span:016x};Sampled={sampled}");
            response = response.header("Lambda-Runtime-Trace-Id", xray);
        }
        response.body(body.into())
    }
}

/// Without the stack trace, which is for the log.
fn failure(headers: &HeaderMap, body: &[u8]) -> Said {
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    let kind =
        error["errorType"].as_str().or(headers.get(ERROR_TYPE).and_then(|kind| kind.to_str().ok()));
    let message = error["errorMessage"].as_str().unwrap_or("the function failed");
    Said::Failed(kind.map_or(message.into(), |kind| format!("{kind}: {message}")))
}

fn refusal(status: StatusCode, kind: &str, message: &str) -> Reply {
    reply(status, &json!({ "errorType": kind, "errorMessage": message }))
}

fn reply(status: StatusCode, body: &Value) -> Reply {
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, attributes::JSON)
        .body(body.to_string().into())
}
