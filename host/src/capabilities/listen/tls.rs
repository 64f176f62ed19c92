//! A listener's side of TLS.

use std::sync::Arc;

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::NoServerSessionStorage,
};
use tokio_rustls::TlsAcceptor;

use crate::interface::Tls;

/// Errors never quote the key.
pub(super) fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("tls.certificate holds no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "tls.key holds no PEM private key")?;
    let config = ServerConfig::builder_with_provider(crate::tls::provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "tls.key is not the key of the first certificate".to_owned(),
        error => format!("tls is unusable: {error}"),
    })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // There may be thousands of listeners, and each would have a cache of its own.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unusable_identity_is_explained() {
        let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
        let problem =
            |certificate: &str, key: &str| acceptor(&Tls { certificate: certificate.into(), key: key.into() }).err();
        let (certificate, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
        assert_eq!(problem(&certificate, &key), None);
        assert_eq!(problem(&key, &key).unwrap(), "tls.certificate holds no PEM certificate");
        assert_eq!(problem(&certificate, &certificate).unwrap(), "tls.key holds no PEM private key");
        assert_eq!(problem(&other.cert.pem(), &key).unwrap(), "tls.key is not the key of the first certificate");
    }
}
