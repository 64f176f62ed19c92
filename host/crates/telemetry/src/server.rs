//! Serves `/metrics`, `/healthz` and `/readyz` with hyper.

use std::{
    convert::Infallible,
    future::ready,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, WWW_AUTHENTICATE},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{
    Decision, Metrics, Reviewer, ServingCertificate,
    filter::{Filter, METRICS_PATH},
};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 << 10;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;

type Request = http::Request<Incoming>;
type Response = http::Response<String>;

/// It is set once the host has started, and stays set until that stops. So one failing plugin cannot take the others out
/// of service.
pub type Readiness = Arc<AtomicBool>;

/// Serves the probes to anyone, because the kubelet sends no credentials.
pub async fn serve_probes(listener: TcpListener, readiness: Readiness) {
    let probe = move |request: Request| {
        ready(match request.uri().path() {
            "/readyz" if !readiness.load(Ordering::Relaxed) => text(StatusCode::SERVICE_UNAVAILABLE, "starting"),
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok"),
            _ => text(StatusCode::NOT_FOUND, "not found"),
        })
    };
    accept(listener, |stream| respond(stream, probe.clone())).await;
}

/// Serves the metrics to anyone, over plain HTTP.
pub async fn serve_metrics(listener: TcpListener, metrics: Arc<Metrics>) {
    let handler = move |request| ready(scrape(&metrics, &request));
    accept(listener, |stream| respond(stream, handler.clone())).await;
}

/// Serves the metrics over TLS, to the callers that `reviewer` allows.
pub async fn serve_metrics_securely(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    certificate: ServingCertificate,
    reviewer: impl Reviewer + 'static,
) {
    let server = Arc::new(SecureServer { metrics, certificate, filter: Filter::new(reviewer) });
    accept(listener, |stream| server.clone().serve(stream)).await;
}

struct SecureServer {
    metrics: Arc<Metrics>,
    certificate: ServingCertificate,
    filter: Filter,
}

impl SecureServer {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first != [TLS_HANDSHAKE] {
            // A TLS alert would tell a scraper that is set up for HTTP nothing of use.
            return respond(stream, |_| ready(text(StatusCode::BAD_REQUEST, "this port speaks HTTPS; use that"))).await;
        }
        respond(self.certificate.acceptor().await.accept(stream).await?, |request| self.handle(request)).await
    }

    async fn handle(&self, request: Request) -> Response {
        match self.filter.check(request.headers()).await {
            Ok(Decision::Allowed) => scrape(&self.metrics, &request),
            Ok(Decision::Unauthenticated) => {
                let mut response = text(StatusCode::UNAUTHORIZED, "send a bearer token that the API server accepts");
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                response
            }
            Ok(Decision::Forbidden { user }) => {
                let message = format!("{user:?} may not get the non-resource URL {METRICS_PATH}; grant it that");
                text(StatusCode::FORBIDDEN, &message)
            }
            Err(error) => {
                tracing::error!(error = format!("{error:#}"), "cannot check a caller of /metrics");
                text(StatusCode::INTERNAL_SERVER_ERROR, "the caller could not be checked; the host's log says why")
            }
        }
    }
}

fn scrape(metrics: &Arc<Metrics>, request: &Request) -> Response {
    match request.uri().path() {
        METRICS_PATH => response(StatusCode::OK, OPEN_METRICS, metrics.to_text()),
        _ => text(StatusCode::NOT_FOUND, "not found"),
    }
}

/// Accepts connections, and limits how many there are and how long each lasts.
async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        while connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => _ = connections.spawn(tokio::time::timeout(CONNECTION_LIFETIME, serve(stream))),
            // The process is probably out of file descriptors, which trying again at once would not cure.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Answers one request, and closes the connection.
async fn respond<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: impl Fn(Request) -> F,
) -> io::Result<()> {
    let service = service_fn(move |request| handler(request).map(Ok::<_, Infallible>));
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_HEAD_BYTES);
    server.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

fn text(status: StatusCode, line: &str) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn response(status: StatusCode, content_type: &str, body: String) -> Response {
    http::Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body).expect("the head is valid")
}
