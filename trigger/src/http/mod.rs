//! The HTTP trigger: `/invoke/NAME` and `/runs/ID`, over HTTP/1.1 and HTTP/2.

mod auth;
mod cloudevents;
mod invoke;
mod mailbox;
mod meter;
mod reply;
mod request;
mod routes;
mod server;
mod stored;
mod tls;

pub use auth::{Credential, Trusted};
pub use cloudevents::open_envelope;
pub use mailbox::{Inbox, Mailbox, mailbox};
pub use routes::{Reach, Route, Routes};
pub use server::{Door, serve};
pub use tls::{Certificate, Identity};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A request's body, wherever it was accepted.
pub trait Source:
    hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + Unpin + 'static
{
}

impl<B> Source for B where
    B: hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + Unpin + 'static
{
}
