//! An RSA certificate authority, and the keys that it certifies. Needs the feature `pki`.

use std::time::Duration;

use rsa::{
    PrivateKey,
    pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey},
    pkcs1v15::{Signature, SigningKey},
    pkcs8::{DecodePrivateKey, EncodePublicKey},
};
use sha2::Sha256;
pub use x509_cert;
use x509_cert::{
    Certificate, SubjectPublicKeyInfo, TbsCertificate,
    builder::{self, Builder, CertificateBuilder, profile::BuilderProfile},
    der::{DateTime, DecodePem, EncodePem, oid::ObjectIdentifier, pem::LineEnding, referenced::OwnedToRef},
    ext::{
        Extension, ToExtension,
        pkix::{
            AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName,
            SubjectKeyIdentifier, name::GeneralName,
        },
    },
    name::Name,
    spki::SubjectPublicKeyInfoRef,
    time::{Time, Validity},
};

use crate::{Context, Result, ensure, keys, random, time};

/// A private key and what may be published of it, both as PEM.
#[non_exhaustive]
pub struct Pair {
    /// A certificate, or a bare public key.
    pub public: String,
    /// In PKCS#1.
    pub private: String,
}

/// What a certificate says of its holder.
#[must_use]
pub struct Holder<'a> {
    subject: &'a str,
    alternative_names: Vec<GeneralName>,
    purposes: &'a [ObjectIdentifier],
}

impl<'a> Holder<'a> {
    /// Takes a subject as RFC 4514 writes it, such as `CN=admin,O=system:masters`, and its extended key usages.
    pub fn new(subject: &'a str, purposes: &'a [ObjectIdentifier]) -> Self {
        Self { subject, alternative_names: Vec::new(), purposes }
    }

    /// The hosts and addresses that it serves. Default: none.
    pub fn alternative_names(self, names: impl IntoIterator<Item = GeneralName>) -> Self {
        Self { alternative_names: names.into_iter().collect(), ..self }
    }
}

/// A root's certificate and key.
pub struct Authority {
    certificate: Certificate,
    signer: SigningKey<Sha256>,
}

/// A new key, with its bare public key.
pub fn generate_key_pair() -> Result<Pair> {
    let key = generate_key()?;
    pair(key.to_public_key().to_public_key_pem(LineEnding::LF)?, &key)
}

/// A new key, with a self-signed certificate for an [`Authority`].
pub fn generate_root(subject: &str, days: u64) -> Result<Pair> {
    let key = generate_key()?;
    let subject: Name = subject.parse()?;
    let usage = KeyUsage(KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment | KeyUsages::KeyCertSign);
    let mut draft = Draft { issuer: subject.clone(), subject, extensions: Vec::new() };
    draft.add(&usage)?;
    draft.add(&BasicConstraints { ca: true, path_len_constraint: None })?;
    draft.add(&SubjectKeyIdentifier::try_from(public_info(&key)?.owned_to_ref())?)?;
    let validity = Validity::new(x509_time(now())?, x509_time(days_from_now(days))?);
    draft.sign(&key, validity, &SigningKey::new(key.clone()))
}

impl Authority {
    /// Reads a root, which may be one that the operator supplied. Errors never quote it.
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self> {
        let certificate =
            Certificate::from_pem(certificate.trim()).ok().context("tls.crt is not one PEM certificate")?;
        let key = read_key(key).context("tls.key is not an RSA private key in PEM")?;
        let root = certificate.tbs_certificate();
        ensure!(*root.subject_public_key_info() == public_info(&key)?, "tls.key is not the key of tls.crt");
        let constraints = root.get_extension::<BasicConstraints>().ok().flatten();
        ensure!(constraints.is_some_and(|(_, constraints)| constraints.ca), "tls.crt is not a CA's certificate");
        let end = root.validity().not_after;
        ensure!(end.to_unix_duration() > now(), "tls.crt expired at {end}");
        Ok(Self { certificate, signer: SigningKey::new(key) })
    }

    /// The root's certificate.
    pub fn certificate_pem(&self) -> Result<String> {
        Ok(self.certificate.to_pem(LineEnding::LF)?)
    }

    /// A new key, with a certificate that lasts for `days` or until the root expires.
    pub fn issue(&self, holder: Holder, days: u64) -> Result<Pair> {
        self.sign(holder, &generate_key()?, days)
    }

    /// As [`issue`](Self::issue), for a private key in PEM that exists already.
    pub fn certify(&self, holder: Holder, key: &str, days: u64) -> Result<Pair> {
        self.sign(holder, &read_key(key).context("the key to certify is not an RSA private key in PEM")?, days)
    }

    fn sign(&self, holder: Holder, key: &PrivateKey, days: u64) -> Result<Pair> {
        let root = self.certificate.tbs_certificate();
        let mut draft = Draft { issuer: root.subject().clone(), subject: holder.subject.parse()?, extensions: vec![] };
        draft.add(&KeyUsage(KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment))?;
        draft.add(&ExtendedKeyUsage(holder.purposes.to_vec()))?;
        if !holder.alternative_names.is_empty() {
            draft.add(&SubjectAltName(holder.alternative_names))?;
        }
        if let Some((_, SubjectKeyIdentifier(identifier))) = root.get_extension()? {
            draft.add(&AuthorityKeyIdentifier { key_identifier: Some(identifier), ..Default::default() })?;
        }
        let end = days_from_now(days).min(root.validity().not_after.to_unix_duration());
        draft.sign(key, Validity::new(root.validity().not_before, x509_time(end)?), &self.signer)
    }
}

/// A certificate to be. The library's own profiles are those of the public web, which these break.
struct Draft {
    issuer: Name,
    subject: Name,
    extensions: Vec<Extension>,
}

impl Draft {
    fn add(&mut self, extension: impl ToExtension<Error = x509_cert::der::Error>) -> Result<()> {
        self.extensions.push(extension.to_extension(&self.subject, &self.extensions)?);
        Ok(())
    }

    fn sign(self, key: &PrivateKey, validity: Validity, signer: &SigningKey<Sha256>) -> Result<Pair> {
        let serial = (random::u64() >> 1).max(1);
        let builder = CertificateBuilder::new(self, serial.into(), validity, public_info(key)?)?;
        pair(builder.build::<_, Signature>(signer)?.to_pem(LineEnding::LF)?, key)
    }
}

impl BuilderProfile for Draft {
    fn get_issuer(&self, _: &Name) -> Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> Name {
        self.subject.clone()
    }

    fn build_extensions(
        &self,
        _: SubjectPublicKeyInfoRef,
        _: SubjectPublicKeyInfoRef,
        _: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        Ok(self.extensions.clone())
    }
}

/// The host finds the primes, which takes many times as long in WebAssembly.
fn generate_key() -> Result<PrivateKey> {
    Ok(PrivateKey::from_pkcs8_der(&keys::generate(keys::Algorithm::Rsa2048)?)?)
}

fn read_key(pem: &str) -> Option<PrivateKey> {
    PrivateKey::from_pkcs1_pem(pem.trim()).ok().or_else(|| PrivateKey::from_pkcs8_pem(pem.trim()).ok())
}

fn public_info(key: &PrivateKey) -> Result<SubjectPublicKeyInfo> {
    Ok(SubjectPublicKeyInfo::from_key(&key.to_public_key())?)
}

fn pair(public: String, key: &PrivateKey) -> Result<Pair> {
    Ok(Pair { public, private: key.to_pkcs1_pem(LineEnding::LF)?.to_string() })
}

/// Since the Unix epoch, in the whole seconds that X.509 counts.
fn now() -> Duration {
    Duration::from_secs(time::now().as_second().unsigned_abs())
}

fn days_from_now(days: u64) -> Duration {
    now().saturating_add(Duration::from_secs(days.saturating_mul(24 * 60 * 60)))
}

fn x509_time(since_epoch: Duration) -> Result<Time> {
    Ok(DateTime::from_unix_duration(since_epoch)?.into())
}
