//! One quinn stream that carries 1 MiB chunks to a reader that drops them: the ceiling for any link on QUIC.
//! It has quinn's defaults, but for the socket buffers and the cipher, which are those of Tactus.

use std::error::Error;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use hyper::body::Bytes;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::rustls::crypto::CryptoProvider;
use quinn::rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use quinn::rustls::pki_types::PrivateKeyDer;
use quinn::{ClientConfig, Connection, Endpoint, ServerConfig, TokioRuntime, rustls};
use tokio::runtime::Builder;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const NAME: &str = "sink";
const SOCKET_BUFFER: usize = 4 << 20;
const WARM_UP: Duration = Duration::from_millis(200);

fn main() -> Outcome {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let words: Vec<_> = env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["sink", address, certificate] => runtime.block_on(sink(address.parse()?, certificate)),
        ["send", address, certificate, seconds] => {
            let time = Duration::from_secs(seconds.parse()?);
            runtime.block_on(send(address.parse()?, certificate, time))
        }
        _ => {
            Err("usage: quic sink ADDRESS CERTIFICATE | quic send ADDRESS CERTIFICATE SECONDS"
                .into())
        }
    }
}

fn endpoint(address: SocketAddr, server: Option<ServerConfig>) -> Outcome<Endpoint> {
    let socket = UdpSocket::bind(address)?;
    let options = socket2::SockRef::from(&socket);
    options.set_recv_buffer_size(SOCKET_BUFFER)?;
    options.set_send_buffer_size(SOCKET_BUFFER)?;
    Ok(Endpoint::new(Default::default(), server, socket, Arc::new(TokioRuntime))?)
}

/// Writes its certificate and prints its address. Then it reads each stream to the end, and ends its own half to say so.
async fn sink(address: SocketAddr, certificate: &str) -> Outcome {
    let identity = rcgen::generate_simple_self_signed([NAME.into()])?;
    fs::write(certificate, identity.cert.der())?;
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der())?;
    let endpoint =
        endpoint(address, Some(ServerConfig::with_single_cert(vec![identity.cert.into()], key)?))?;
    println!("{}", endpoint.local_addr()?);

    let connection = endpoint.accept().await.ok_or("the endpoint closed")?.await?;
    let mut chunks = [const { Bytes::new() }; 64];
    while let Ok((mut answer, mut stream)) = connection.accept_bi().await {
        while stream.read_chunks(&mut chunks).await?.is_some() {}
        answer.finish()?;
    }
    Ok(())
}

/// Prints the bytes a second that the sink read.
async fn send(address: SocketAddr, certificate: &str, time: Duration) -> Outcome {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(fs::read(certificate)?.into())?;
    let provider = CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..default_provider()
    };
    let tls = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    let connection =
        endpoint(([0; 4], 0).into(), None)?.connect_with(config, address, NAME)?.await?;

    stream(&connection, WARM_UP).await?;
    println!("{}", stream(&connection, time).await?);
    Ok(())
}

async fn stream(connection: &Connection, time: Duration) -> Outcome<f64> {
    let chunk = Bytes::from(vec![1; 1 << 20]);
    let (mut stream, mut answer) = connection.open_bi().await?;
    let (start, mut bytes) = (Instant::now(), 0);
    while start.elapsed() < time {
        stream.write_chunk(chunk.clone()).await?;
        bytes += chunk.len();
    }
    stream.finish()?;
    answer.read_to_end(0).await?;
    Ok(bytes as f64 / start.elapsed().as_secs_f64())
}
