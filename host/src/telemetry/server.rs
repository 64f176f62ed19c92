//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, task::JoinSet};

use super::Metrics;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Reply = (StatusCode, &'static str, String);

pub(crate) async fn serve_metrics(listener: TcpListener, metrics: Arc<Metrics>) {
    serve(listener, move |path| (path == "/metrics").then(|| (StatusCode::OK, OPEN_METRICS, metrics.to_text()))).await;
}

/// Set once the host has started, and never unset: one plugin's trouble must not take the others
/// out of service.
pub(crate) type Readiness = Arc<AtomicBool>;

pub(crate) async fn serve_probes(listener: TcpListener, ready: Readiness) {
    let answer = move |path: &str| match path {
        "/readyz" if !ready.load(Ordering::Relaxed) => {
            Some((StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting\n".to_owned()))
        }
        "/healthz" | "/readyz" => Some((StatusCode::OK, TEXT, "ok\n".to_owned())),
        _ => None,
    };
    serve(listener, answer).await;
}

async fn serve(listener: TcpListener, answer: impl Fn(&str) -> Option<Reply> + Clone + Send + 'static) {
    let mut connections = JoinSet::new();
    loop {
        while connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            // Probably out of file descriptors, which trying again at once would not cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let answer = answer.clone();
        let service = service_fn(move |request| {
            let not_found = || (StatusCode::NOT_FOUND, TEXT, "not found\n".to_owned());
            let (status, content_type, body) = answer(request.uri().path()).unwrap_or_else(not_found);
            let response =
                Response::builder().status(status).header(CONTENT_TYPE, content_type).body(Full::<Bytes>::from(body));
            std::future::ready(Ok::<_, Infallible>(response.expect("the header is valid")))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_LIFETIME, connection));
    }
}
