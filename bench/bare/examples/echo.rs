//! Collects each request's whole body and sends it back: the floor for any platform on hyper.
//! Prints its URL once it serves.

use std::{env, io, process::ExitCode};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, runtime::Builder};

fn main() -> io::Result<ExitCode> {
    let mut builder = match env::args().nth(1).as_deref() {
        Some("current-thread") => Builder::new_current_thread(),
        Some("multi-thread") => Builder::new_multi_thread(),
        _ => {
            eprintln!("usage: echo current-thread|multi-thread");
            return Ok(ExitCode::from(2));
        }
    };
    builder.enable_io().build()?.block_on(serve())
}

async fn serve() -> io::Result<ExitCode> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        // The result is dropped: wrk ends every run by hanging up, and counts real errors itself.
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(echo)),
        );
    }
}

async fn echo(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    Ok(Response::new(Full::new(body)))
}
