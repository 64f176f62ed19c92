//! Which registries' certificates to trust.

use std::{error::Error, io, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use x509_cert::{Certificate, der::Decode};

use crate::tls::{SYSTEM_ROOTS, provider};

pub(super) fn config(ca_bundle: Option<&str>) -> Result<ClientConfig> {
    const BAD_BUNDLE: &str = "the CA bundle is not certificates in PEM; correct --ca-file or spec.source.oci.caBundle";
    let given = CertificateDer::pem_slice_iter(ca_bundle.unwrap_or_default().as_bytes());
    let given: Vec<_> = given.collect::<Result<_, _>>().ok().context(BAD_BUNDLE)?;
    let mut roots = SYSTEM_ROOTS.clone();
    let (added, ignored) = roots.add_parsable_certificates(given.iter().cloned());
    ensure!(ca_bundle.is_none() || (added > 0 && ignored == 0), BAD_BUNDLE);

    let provider = provider();
    let trust = Trust { roots, given, algorithms: provider.signature_verification_algorithms };
    let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(config.dangerous().with_custom_certificate_verifier(Arc::new(trust)).with_no_client_auth())
}

/// The TLS error behind a failed request, if there is one.
pub(super) fn failure_in(error: &anyhow::Error) -> Option<&rustls::Error> {
    fn unwrap<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
        // An `io::Error` leaves what it wraps out of the chain of sources.
        error.downcast_ref().or_else(|| unwrap(error.downcast_ref::<io::Error>()?.get_ref()?))
    }
    error.chain().find_map(unwrap)
}

/// The usual checks, except that a certificate in the bundle needs no issuer. `openssl req -x509`
/// marks a self-signed one as a CA, which Docker accepts from a server and webpki does not.
#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(presented)?;
        if self.given.contains(presented) {
            check_dates(presented, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let certificate = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let validity = certificate.tbs_certificate().validity();
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet),
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}
