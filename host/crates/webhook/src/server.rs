//! Accepts the API server's connections, and lets go of them without failing a request.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use http::{HeaderValue, header::CONNECTION};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use kubegraft_runtime::plugin::Webhooks;
use kubegraft_telemetry::{Measure, Sampled, Samples};
use parking_lot::RwLock;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::AbortHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Authorities, Certificate, ClientCa, Route, handler, path::TokenKey};

const MAX_CONNECTIONS: usize = 512;
const MAX_BUFFER_BYTES: usize = 64 << 10;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
/// The API server drops an idle connection after 90 s. If the host did so first, a request could be on its way.
const IDLE_FOR: Duration = Duration::from_secs(120);
/// This is the longest that the API server waits for an answer.
const DRAIN_WITHIN: Duration = Duration::from_secs(30);

/// Serves the webhooks of all of a host's plugins.
pub struct Server {
    clients: ClientCa,
    /// With the time at which its certificate expires.
    acceptor: RwLock<Option<(TlsAcceptor, i64)>>,
    token_keys: RwLock<Vec<TokenKey>>,
    plugins: watch::Sender<HashMap<String, Weak<Webhooks>>>,
    /// Once this is set, each answer ends its connection, so that the API server moves to another replica.
    is_leaving: AtomicBool,
    closed: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub fn new(clients: ClientCa) -> Arc<Self> {
        Arc::new(Self {
            clients,
            acceptor: RwLock::default(),
            token_keys: RwLock::default(),
            plugins: watch::Sender::default(),
            is_leaving: AtomicBool::default(),
            closed: CancellationToken::new(),
            connections: TaskTracker::new(),
        })
    }

    /// It applies to new connections.
    pub fn present(&self, certificate: &Certificate) -> Result<()> {
        *self.acceptor.write() = Some((certificate.acceptor(&self.clients)?, certificate.expires_at));
        Ok(())
    }

    pub fn accept_tokens_of(&self, authorities: &Authorities) {
        *self.token_keys.write() = authorities.token_keys();
    }

    /// Serves a plugin's webhooks for as long as they are kept.
    pub fn add(&self, webhooks: &Arc<Webhooks>) {
        self.plugins.send_modify(|plugins| {
            plugins.retain(|_, known| known.strong_count() > 0);
            plugins.insert(webhooks.plugin().to_owned(), Arc::downgrade(webhooks));
        });
    }

    /// This replica may learn of a new Plugin a moment after the leader has registered it.
    pub(crate) async fn plugin(&self, name: &str, wait: Duration) -> Option<Arc<Webhooks>> {
        let find = |plugins: &HashMap<String, Weak<Webhooks>>| plugins.get(name)?.upgrade();
        if let Some(found) = find(&self.plugins.borrow()) {
            return Some(found);
        }
        let mut plugins = self.plugins.subscribe();
        find(&*timeout(wait, plugins.wait_for(|plugins| find(plugins).is_some())).await.ok()?.ok()?)
    }

    /// Runs until [`Self::shut_down`].
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        // The connections, oldest first, and whether each has shown a token.
        let mut open = VecDeque::<(AbortHandle, Arc<AtomicBool>)>::new();
        while let Some(accepted) = self.closed.run_until_cancelled(listener.accept()).await {
            let Ok((stream, peer)) = accepted else {
                // The process is probably out of file descriptors, which trying again at once would not cure.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|(task, _)| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                // Strangers who hold connections open must not keep the API server out.
                let stranger = open.iter().position(|(_, is_known)| !is_known.load(Relaxed));
                let Some((task, _)) = stranger.and_then(|position| open.remove(position)) else { continue };
                task.abort();
            }
            let is_known = Arc::<AtomicBool>::default();
            let connection = self.clone().serve_connection(stream, is_known.clone());
            let task = self.connections.spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%peer, error = format!("{error:#}"), "a webhook's connection ended early");
                }
            });
            open.push_back((task.abort_handle(), is_known));
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream, is_known: Arc<AtomicBool>) -> Result<()> {
        let Some((acceptor, _)) = self.acceptor.read().clone() else { anyhow::bail!("there is no certificate yet") };
        stream.set_nodelay(true)?;
        let handshake = self.closed.run_until_cancelled(timeout(HANDSHAKE_WITHIN, acceptor.accept(stream)));
        let Some(stream) = handshake.await else { return Ok(()) };
        let service = service_fn(async |request: http::Request<_>| {
            let (head, body) = request.into_parts();
            let route = Route::parse(head.uri.path(), &self.token_keys.read());
            is_known.fetch_or(route.is_some(), Relaxed);
            let mut response = handler::answer(&self, route, &head, body).await;
            // After a refusal, the rest of the request would have to be read.
            if self.is_leaving.load(Relaxed) || response.status().is_client_error() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_FOR).max_buf_size(MAX_BUFFER_BYTES);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream??), service));
        if let Some(ended) = self.closed.run_until_cancelled(connection.as_mut()).await {
            return Ok(ended?);
        }
        connection.as_mut().graceful_shutdown();
        // A connection that has not had a whole request yet would be waited for.
        if is_known.load(Relaxed) {
            connection.await?;
        }
        Ok(())
    }

    /// Goes on answering for `delay`, while Kubernetes takes the pod out of its Service. It then waits for the requests
    /// in flight.
    pub async fn shut_down(&self, delay: Duration) {
        self.is_leaving.store(true, Relaxed);
        sleep(delay).await;
        self.closed.cancel();
        self.connections.close();
        let _ = timeout(DRAIN_WITHIN, self.connections.wait()).await;
    }
}

impl Sampled for Server {
    fn sample(&self, samples: &mut Samples) {
        if let Some((_, expires_at)) = *self.acceptor.read() {
            samples.add(Measure::CertificateExpiry, &[], expires_at.unsigned_abs());
        }
    }
}
