//! The certificate that the webhook server presents: one that it issues, or one from a folder.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Error, Result};
use kubegraft_api::interface::ByteSize;
use kubegraft_common::{
    file::read_at_most,
    tls::{
        provider,
        server::{Pem, acceptor},
    },
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    date_time_ymd,
};
use rustls::{
    RootCertStore,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

const MAX_FILE: ByteSize = ByteSize(1 << 20);
/// The API server's clock may be this many seconds behind.
const CLOCK_SKEW: i64 = 3600;

/// Times are in seconds since the Unix epoch.
#[derive(Clone, PartialEq)]
pub struct Certificate {
    chain: Vec<u8>,
    key: Vec<u8>,
    /// Its CA in PEM, if that is known.
    pub issuer: String,
    pub(crate) issued_at: i64,
    pub expires_at: i64,
}

/// A folder as a Secret of the type `kubernetes.io/tls` fills it.
pub struct CertificateFiles<'a>(pub &'a Path);

/// Which clients may connect. The default is any.
#[derive(Clone, Default)]
pub struct ClientCa(Option<Arc<dyn ClientCertVerifier>>);

impl CertificateFiles<'_> {
    /// It fails for files that do not belong together, as they may not halfway through a renewal.
    pub async fn read(&self) -> Result<Certificate> {
        let read = async |name: &'static str| read_at_most(&self.0.join(name), MAX_FILE).await.context(name);
        let (chain, key) = (read("tls.crt").await?, read("tls.key").await?);
        let issuer = if self.0.join("ca.crt").exists() { read("ca.crt").await? } else { Vec::new() };
        if !issuer.is_empty() {
            Pem { name: "ca.crt", text: &issuer }.certificates().map_err(Error::msg)?;
        }
        let first = Pem { name: "tls.crt", text: &chain }.certificates().map_err(Error::msg)?.remove(0);
        let first = x509_cert::Certificate::from_der(&first).context("tls.crt is not X.509")?;
        let validity = first.tbs_certificate().validity();
        let [issued_at, expires_at] =
            [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs() as i64);
        let issuer = String::from_utf8(issuer).context("ca.crt is not PEM")?;
        let certificate = Certificate { chain, key, issuer, issued_at, expires_at };
        certificate.acceptor(&ClientCa::default()).map(|_| certificate)
    }
}

impl Certificate {
    pub(crate) fn acceptor(&self, clients: &ClientCa) -> Result<TlsAcceptor> {
        let (chain, key) = (Pem { name: "tls.crt", text: &self.chain }, Pem { name: "tls.key", text: &self.key });
        acceptor(chain, key, clients.0.clone().unwrap_or_else(WebPkiClientVerifier::no_client_auth)).map_err(Error::msg)
    }
}

impl ClientCa {
    pub async fn read(path: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        let text = read_at_most(path, MAX_FILE).await?;
        for root in (Pem { name: "it", text: &text }).certificates().map_err(Error::msg)? {
            roots.add(root).context("it holds a malformed certificate")?;
        }
        Ok(Self(Some(WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into()).build()?)))
    }
}

fn valid(mut params: CertificateParams, now: i64, expires_at: i64) -> CertificateParams {
    let time = |second: i64| date_time_ymd(1970, 1, 1) + Duration::from_secs(second.unsigned_abs());
    (params.not_before, params.not_after) = (time(now - CLOCK_SKEW), time(expires_at));
    params
}

fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "kubegraft-webhook-ca");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}

/// Returns a CA's certificate and key, in PEM.
pub(crate) fn make_ca(now: i64, expires_at: i64) -> Result<(String, String)> {
    let key = KeyPair::generate()?;
    Ok((valid(ca_params(), now, expires_at).self_signed(&key)?.pem(), key.serialize_pem()))
}

/// Each replica has a key of its own, which never leaves its memory.
pub(crate) fn issue(ca: &str, ca_key: &str, names: &[String], now: i64, expires_at: i64) -> Result<Certificate> {
    let issuer = Issuer::new(ca_params(), KeyPair::from_pem(ca_key).context("the CA's key is damaged")?);
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, "kubegraft-webhook");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let chain = valid(params, now, expires_at).signed_by(&key, &issuer)?.pem().into();
    Ok(Certificate { chain, key: key.serialize_pem().into(), issuer: ca.to_owned(), issued_at: now, expires_at })
}
