//! The host's one port for webhooks, and its certificate. Neither exists until some Plugin has a webhook.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kubegraft_api::model::{Key, Kind};
use kubegraft_common::net::listen;
use kubegraft_informer::client::{Client, PatchType, Request};
use kubegraft_runtime::plugin::Webhooks;
use kubegraft_webhook::{Authorities, Certificate, CertificateFiles, ClientCa, Server, Trust, registration::Service};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::Instrument;

use crate::serve::OperatorContext;

const SECRET_KEY: &str = "authorities.json";
/// How often to look at the clock, and at the certificate's files.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A certificate is renewed on time even while the API server does not answer.
const ANSWERED_WITHIN: Duration = Duration::from_secs(5);

pub struct WebhookSettings {
    pub bind_address: String,
    /// The name of the Service, in the host's namespace.
    pub service: String,
    /// Without it, the host issues its own certificate.
    pub cert_dir: Option<PathBuf>,
    pub clients: ClientCa,
    pub ca_lifetime: Duration,
    /// How long a host that has been told to stop goes on answering.
    pub shutdown_delay: Duration,
}

impl WebhookSettings {
    /// The Secret that holds the host's CAs.
    pub(crate) fn secret(&self) -> String {
        format!("{}-ca", self.service)
    }
}

pub(crate) struct Endpoint {
    pub service: Service,
    server: Arc<Server>,
    is_open: AtomicBool,
    /// What to tell the API server once this replica can answer, or else why it cannot.
    pub trust: watch::Sender<Option<Result<Trust, String>>>,
}

/// Keeps the server's certificate valid.
struct Keeper<'a> {
    context: &'a OperatorContext,
    client: Client,
    authorities: Authorities,
    /// The Secret's resourceVersion, when `authorities` were read from it.
    version: Option<u64>,
    certificate: Option<Certificate>,
}

impl Endpoint {
    pub fn new(namespace: &str, settings: &WebhookSettings) -> Self {
        Self {
            service: Service { namespace: namespace.to_owned(), name: settings.service.clone() },
            server: Server::new(settings.clients.clone()),
            is_open: AtomicBool::default(),
            trust: watch::Sender::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub fn open(&self, context: &Arc<OperatorContext>, webhooks: &Arc<Webhooks>) {
        self.server.add(webhooks);
        if !self.is_open.swap(true, Relaxed) {
            context.host.metrics().observe(&self.server);
            let context = context.clone();
            tokio::spawn(async move { context.webhooks.run(&context).await }.instrument(tracing::Span::none()));
        }
    }

    pub async fn shut_down(&self, delay: Duration) {
        if self.is_open() {
            self.server.shut_down(delay).await;
        }
    }

    async fn run(&self, context: &OperatorContext) {
        let mut reported = None;
        let mut report = |error: Option<&anyhow::Error>| {
            let problem = error.map(|error| format!("{error:#}"));
            if let Some(error) = problem.as_ref().filter(|_| reported != problem) {
                tracing::warn!(error, "the webhook server has a problem");
            }
            reported.clone_from(&problem);
            problem
        };
        let address = &context.settings.webhooks.bind_address;
        let listener = loop {
            let fix = || format!("cannot listen on {address:?}; give --webhook-bind-address a free HOST:PORT");
            match listen(address).await.with_context(fix) {
                Ok(listener) => break listener,
                Err(error) => _ = self.trust.send_replace(report(Some(&error)).map(Err)),
            }
            sleep(CHECK_EVERY).await;
        };
        let mut listener = Some(listener);

        let (changed, _subscription) = context.references[0].changes();
        let client = context.host.home().clone().fenced(None);
        let mut keeper =
            Keeper { context, client, authorities: Authorities::default(), version: None, certificate: None };
        loop {
            let problem = report(keeper.renew(&self.server).await.err().as_ref());
            let trust = keeper.certificate.as_ref().and(keeper.authorities.trust(Timestamp::now()));
            if let Some(listener) = listener.take_if(|_| trust.is_some()) {
                tracing::info!(address = listener.local_addr().ok().map(|it| it.to_string()), "serving webhooks");
                tokio::spawn(self.server.clone().serve(listener));
            }
            let trust = trust.map(Ok).or(problem.map(Err));
            self.trust.send_if_modified(|known| std::mem::replace(known, trust.clone()) != trust);
            let _ = timeout(CHECK_EVERY, changed.notified()).await;
        }
    }
}

impl Keeper<'_> {
    /// Whatever fails, the last certificate stays.
    async fn renew(&mut self, server: &Server) -> Result<()> {
        let settings = &self.context.settings.webhooks;
        let mut from_files = None;
        if let Some(dir) = &settings.cert_dir {
            let read = CertificateFiles(dir).read().await;
            from_files = Some(read.with_context(|| format!("cannot use the certificate in {}", dir.display()))?);
        }
        let shared = timeout(ANSWERED_WITHIN, self.share(from_files.as_ref().map(|it| it.issuer.as_str()))).await;
        server.accept_tokens_of(&self.authorities);

        let (now, current) = (Timestamp::now(), self.certificate.as_ref());
        let new = match from_files {
            Some(new) => Some(new).filter(|new| Some(new) != current && self.authorities.trusts(now, &new.issuer)),
            None => {
                let names = [self.context.webhooks.service.dns_name()];
                self.authorities.issue(now, &names, settings.ca_lifetime, current)?
            }
        };
        if let Some(new) = new {
            server.present(&new)?;
            let expires = Timestamp::from_second(new.expires_at)?.to_string();
            tracing::info!(expires, "the webhook server has a new certificate");
            self.certificate = Some(new);
        }
        let shared = shared.unwrap_or_else(|_| Err(anyhow::anyhow!("the API server does not answer")));
        shared.with_context(|| format!("cannot keep its CA in the Secret {}", settings.secret()))
    }

    /// Reads the authorities if they have changed, and stores any that this replica adds. The Secret's resourceVersion
    /// decides between replicas that do so at once.
    async fn share(&mut self, issuer: Option<&str>) -> Result<()> {
        let OperatorContext { settings, references: [secrets, _], .. } = self.context;
        let (namespace, name, kind) = (&settings.namespace, settings.webhooks.secret(), Kind::new("v1", "Secret"));
        let maintained = |authorities: &Authorities| {
            let mut next = authorities.clone();
            next.maintain(Timestamp::now(), issuer, settings.webhooks.ca_lifetime).map(|()| next)
        };
        let seen = secrets.peek(&Key::new(Some(namespace), &name)).and_then(|secret| secret.version);
        if seen.is_some() && seen == self.version && maintained(&self.authorities)? == self.authorities {
            return Ok(());
        }
        loop {
            let secret: Option<Secret> = self.client.get(&kind, namespace, &name).await?;
            let version = secret.as_ref().and_then(|secret| secret.metadata.resource_version.clone());
            let stored = secret.and_then(|secret| serde_json::from_slice(&secret.data?.remove(SECRET_KEY)?.0).ok());
            // Whoever deletes the Secret wants a new CA, and no request need fail for that.
            let mut remembered = self.authorities.clone();
            remembered.renew();
            let next = maintained(stored.as_ref().unwrap_or(&remembered))?;
            if stored.as_ref() == Some(&next) {
                (self.authorities, self.version) = (next, version.and_then(|version| version.parse().ok()));
                return Ok(());
            }
            let body = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name, "resourceVersion": version, "labels": {"app.kubernetes.io/name": "kubegraft"}},
                "data": {SECRET_KEY: BASE64_STANDARD.encode(json!(next).to_string())},
            });
            let resource = self.client.resolve(&kind).await?;
            let request = Request::to(&resource, Some(namespace), version.as_ref().map(|_| name.as_str()), None)?;
            let request = match version {
                Some(_) => request.with_patch(PatchType::Merge, body.to_string()),
                None => request.with_body(Method::POST, body.to_string()),
            };
            match self.client.send_to(&resource, &request).await {
                Err(error) if error.code != 409 => return Err(error.into()),
                Err(_) => {}
                Ok(_) => tracing::info!(secret = name, "changed the webhook server's CAs"),
            }
        }
    }
}
