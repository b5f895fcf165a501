//! TLS 1.3 in which each end proves that it holds the cluster key.
//!
//! Every node derives the same Ed25519 pair from it, shows the public half as a raw key (RFC 7250), and accepts no other.
//! So there is no certificate to issue or to expire, and the keys of a connection are still its own.

use std::error::Error;
use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, sign};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, PeerIncompatible, SignatureScheme,
};

use crate::ClusterKey;

/// Ends that would not understand each other's frames differ in this.
const PROTOCOL: &[u8] = b"tactus-link/1";

/// For dialling, and for being dialled.
pub fn configs(
    key: &ClusterKey,
) -> Result<(rustls::ClientConfig, rustls::ServerConfig), Box<dyn Error + Send + Sync>> {
    let pair = Ed25519KeyPair::from_seed_unchecked(&key.derive("identity"))?.to_pkcs8v1()?;
    let signer = sign::any_eddsa_type(&pair.as_ref().into())?;
    let public = signer.public_key().ok_or("the identity has no public key")?.to_vec();
    let identity = Arc::new(CertifiedKey::new(vec![public.clone().into()], signer));

    let provider = CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..default_provider()
    };
    let member = Arc::new(Member {
        public: public.into(),
        algorithms: provider.signature_verification_algorithms,
    });
    let provider = Arc::new(provider);

    let mut client = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(member.clone())
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
            identity.clone(),
        )));
    client.alpn_protocols = vec![PROTOCOL.into()];
    client.enable_sni = false;
    client.resumption = Resumption::disabled();

    let mut server = rustls::ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(member)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
    server.alpn_protocols = vec![PROTOCOL.into()];
    server.send_tls13_tickets = 0;

    Ok((client, server))
}

/// Accepts the cluster's public key alone.
#[derive(Debug)]
struct Member {
    public: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

impl Member {
    fn recognize(&self, shown: &CertificateDer) -> Verdict<()> {
        if **shown == *self.public { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that the two verifiers' traits have in common.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            verify_tls13_signature_with_raw_key(message, &self.public, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Member {
    signatures!();

    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.recognize(shown).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Member {
    signatures!();

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.recognize(shown).map(|()| ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, ConnectionCommon, ServerConnection};

    use super::*;

    fn pass<A, B>(from: &mut ConnectionCommon<A>, to: &mut ConnectionCommon<B>) -> Verdict<()> {
        let mut bytes = Vec::new();
        from.write_tls(&mut bytes).unwrap();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            to.read_tls(&mut rest).unwrap();
        }
        to.process_new_packets().map(drop)
    }

    fn shake(client: rustls::ClientConfig, server: rustls::ServerConfig) -> Verdict<()> {
        let mut client = ClientConnection::new(Arc::new(client), "tactus".try_into().unwrap())?;
        let mut server = ServerConnection::new(Arc::new(server))?;
        while client.is_handshaking() || server.is_handshaking() {
            pass(&mut client, &mut server)?;
            pass(&mut server, &mut client)?;
        }
        Ok(())
    }

    /// A link never gets this far with a stranger, who cannot knock.
    #[test]
    fn each_end_refuses_another_identity() {
        let [ours, theirs] =
            [1, 2].map(|byte| configs(&ClusterKey::new(&[byte; 32]).unwrap()).unwrap());
        assert_eq!(shake(ours.0.clone(), ours.1.clone()), Ok(()));

        let (mut client, mut server) = ours.clone();
        client.client_auth_cert_resolver = theirs.0.client_auth_cert_resolver;
        server.cert_resolver = theirs.1.cert_resolver;
        assert_eq!(shake(client, ours.1), Err(CertificateError::UnknownIssuer.into()));
        assert_eq!(shake(ours.0, server), Err(CertificateError::UnknownIssuer.into()));
    }
}
