//! The port that a workflow's callers use, as this machine reaches it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tactus_load::Tls;
use tactus_model::parse_address;
use ureq::http::Uri;
use ureq::tls::RootCerts;

use crate::client::{self, host, is_loopback};

pub struct Endpoint {
    /// `HOST:PORT`.
    pub authority: String,
    pub address: SocketAddr,
    pub tls: Option<Tls>,
}

impl Endpoint {
    /// `url` is as the node has it, which was reached at `control`.
    pub fn of_workflow(url: &str, control: &str) -> Result<Self> {
        ensure!(!url.is_empty(), "no node serves it over HTTP");
        let (url, control): (Uri, Uri) = (url.parse()?, control.parse()?);
        Self::new(&url, &reachable(host(&url), host(&control))?)
    }

    pub fn at(url: &Uri) -> Result<Self> {
        Self::new(url, host(url))
    }

    fn new(url: &Uri, host: &str) -> Result<Self> {
        let is_secure = url.scheme_str() == Some("https");
        let port = url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let address =
            parse_address(&authority).map_err(|_| anyhow!("cannot find the address of {host}"))?;
        Ok(Self { authority, address, tls: is_secure.then(|| tls(host)).transpose()? })
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.authority)
    }
}

/// A node knows only the address that it has bound, which may mean another machine here.
fn reachable(bound: &str, control: &str) -> Result<String> {
    let is_here =
        is_loopback(control) || control.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let ip: IpAddr = bound.parse().context("the node gives no IP address for it; give --url")?;
    ensure!(
        is_here || !ip.is_loopback(),
        "it is served only on the loopback of {control}; run this there, or give --url"
    );
    Ok(match ip {
        _ if !ip.is_unspecified() => bound.into(),
        _ if !is_here => control.into(),
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.to_string(),
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.to_string(),
    })
}

/// Trusts whom the other commands trust.
fn tls(host: &str) -> Result<Tls> {
    let mut roots = RootCertStore::empty();
    if let Some(RootCerts::Specific(own)) = client::own_roots()? {
        roots.add_parsable_certificates(own.iter().map(|it| CertificateDer::from(it.der())));
    } else {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Tls { config: config.into(), name: ServerName::try_from(host.to_owned())? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_address_is_read_from_where_the_node_is() {
        for (bound, control, expected) in [
            ("127.0.0.1", "localhost", Some("127.0.0.1")),
            ("0.0.0.0", "0.0.0.0", Some("127.0.0.1")),
            ("::", "127.0.0.1", Some("::1")),
            ("0.0.0.0", "cell-1.example", Some("cell-1.example")),
            ("192.0.2.7", "cell-1.example", Some("192.0.2.7")),
            ("127.0.0.1", "cell-1.example", None),
        ] {
            assert_eq!(reachable(bound, control).ok().as_deref(), expected, "{bound} by {control}");
        }
    }
}
