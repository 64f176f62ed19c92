//! Calls a webhook directly, as an API server would or as it never would.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

/// One connection to a webhook server.
pub struct WebhookClient {
    sender: SendRequest<BoxBody<Bytes, Infallible>>,
    /// The server's certificate, in DER.
    pub certificate: Vec<u8>,
}

/// A response.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub code: u16,
    /// The body.
    pub body: Bytes,
}

impl WebhookClient {
    /// Connects to the server `name`, whose certificate `ca` must vouch for. `identity` is a client's certificate and
    /// key. All are in PEM.
    pub async fn connect(address: SocketAddr, name: &str, ca: &str, identity: Option<(&str, &str)>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        let config = ClientConfig::builder_with_provider(kubegraft_common::tls::provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let config = match identity {
            Some((certificate, key)) => config.with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(key.as_bytes())?,
            )?,
            None => config.with_no_client_auth(),
        };
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let stream =
            TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(name.to_owned())?, stream).await?;
        let certificate = stream.get_ref().1.peer_certificates().context("it has shown no certificate")?[0].to_vec();
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, certificate })
    }

    /// Posts JSON.
    pub async fn post(&mut self, path: &str, body: impl Into<Bytes>) -> Result<Reply> {
        self.send(http::Request::post(path).header("content-type", "application/json"), body).await
    }

    /// Promises `length` bytes of JSON, and never sends them.
    pub async fn announce(&mut self, path: &str, length: usize) -> Result<Reply> {
        let head =
            http::Request::post(path).header("content-type", "application/json").header("content-length", length);
        self.exchange(head, BodyExt::boxed(StreamBody::new(futures::stream::pending()))).await
    }

    /// Sends any request.
    pub async fn send(&mut self, head: http::request::Builder, body: impl Into<Bytes>) -> Result<Reply> {
        self.exchange(head, Full::new(body.into()).boxed()).await
    }

    async fn exchange(&mut self, head: http::request::Builder, body: BoxBody<Bytes, Infallible>) -> Result<Reply> {
        self.sender.ready().await?;
        let response = self.sender.send_request(head.header("host", "webhooks").body(body)?).await?;
        Ok(Reply { code: response.status().as_u16(), body: response.into_body().collect().await?.to_bytes() })
    }
}

impl Reply {
    /// The body as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// What an API server sends when `object` is created.
pub fn admission_review(object: &Value, plural: &str) -> Value {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = json!({"group": group, "version": version, "kind": object["kind"]});
    let resource = json!({"group": group, "version": version, "resource": plural});
    let request = json!({
        "uid": "0b0b5f0e-6f0c-4c4b-8d3e-3b1f4a7c9d21",
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": object["metadata"]["name"],
        "namespace": object["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": "admin", "groups": ["system:masters", "system:authenticated"]},
        "object": object,
        "oldObject": null,
        "dryRun": false,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1", "fieldManager": "kubectl-create"},
    });
    json!({"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request})
}
