//! Has an API server on this machine call the webhooks of local plugins.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use jiff::Timestamp;
use kubegraft_api::{
    interface::{Info, WebhookKind},
    model::Kind,
};
use kubegraft_informer::client::{Client, PatchType, Request};
use kubegraft_runtime::{
    grants::{Confinement, WebhookGrants},
    plugin::{Canary, Candidate, Host, Plugin, Revision, Routing, WebhookRevision, Webhooks},
};
use kubegraft_webhook::{
    Authorities, ClientCa, PROBE_ANSWER, Route, Server, Trust,
    configuration::{Configuration, crd_kind, dns_name, entry_name, kind_of},
    registration::converts_through,
    removal::{delete_configurations, end_conversion},
};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::OnceCell,
    time::{Instant, sleep},
};

/// The key never leaves the process, and so need not rotate.
const LIFETIME: Duration = Duration::from_secs(40 * 365 * 86400);
const PROBE_LABEL: &str = "kubegraft.io/webhook-probe";
const PROBE_EVERY: Duration = Duration::from_millis(20);
const PROBE_FOR: Duration = Duration::from_secs(30);

/// Which webhooks the user lets `run` register, besides those on the plugins' own CRDs.
pub(crate) type AllowedWebhooks = BTreeSet<String>;

/// The one server of all local plugins. It starts when the first has a webhook.
#[derive(Default)]
pub(super) struct LocalServer(OnceCell<Listening>);

struct Listening {
    server: Arc<Server>,
    address: SocketAddr,
    trust: Trust,
}

/// One plugin's webhooks.
pub(super) struct LocalWebhooks {
    host: Host,
    server: Arc<LocalServer>,
    webhooks: Arc<Webhooks>,
    confinement: Confinement,
    /// The revisions that may answer. The latest is last.
    loaded: Vec<(Revision, Arc<WebhookRevision>)>,
    /// The webhook configurations in the cluster.
    registered: Option<[Value; 2]>,
    converted: BTreeSet<String>,
}

pub(super) fn is_same(one: &Revision, other: &Revision) -> bool {
    (one.module().digest(), one.config()) == (other.module().digest(), other.config())
}

/// Whether the API server may be able to reach this machine's loopback.
pub(super) fn is_on_loopback(client: &Client) -> bool {
    client.server().starts_with("localhost:")
        || client.server().parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback())
}

/// A plugin gets what it brings the CRD of. Anything else it would take from other people's requests.
pub(super) fn check_allowed(revision: &Revision, allowed: &AllowedWebhooks) -> Result<()> {
    let info = revision.module().info();
    let is_own = |resource: &str| info.crd_names().any(|crd| Some(crd) == resource.split('/').next());
    let asked = WebhookGrants::asked_by(revision.manifest(), info);
    match asked.mutate.union(&asked.validate).find(|it| !is_own(it) && !allowed.contains(*it) && !allowed.contains("*"))
    {
        Some(resource) => bail!("it asks to intercept requests for {resource}; pass --allow-webhook '{resource}'"),
        None => Ok(()),
    }
}

impl LocalServer {
    async fn listening(&self) -> Result<&Listening> {
        let start = async {
            let listener = TcpListener::bind("127.0.0.1:0").await.context("cannot open a port for webhooks")?;
            let (address, now, mut authorities) = (listener.local_addr()?, Timestamp::now(), Authorities::default());
            authorities.maintain(now, None, LIFETIME)?;
            let certificate = authorities.issue(now, &[address.ip().to_string()], LIFETIME, None)?;
            let server = Server::new(ClientCa::default());
            server.present(&certificate.expect("the first authority signs at once"))?;
            server.accept_tokens_of(&authorities);
            tokio::spawn(server.clone().serve(listener));
            tracing::info!(%address, "serving webhooks");
            Ok(Listening { server, address, trust: authorities.trust(now).expect("there is an authority") })
        };
        self.0.get_or_try_init(|| start).await
    }
}

impl Listening {
    fn client_config(&self, route: Route) -> Value {
        json!({"url": format!("https://{}{}", self.address, self.trust.path(route)), "caBundle": self.trust.ca_bundle})
    }
}

impl LocalWebhooks {
    pub async fn new(
        host: &Host,
        server: &Arc<LocalServer>,
        plugin: &Plugin,
        confinement: &Confinement,
    ) -> Result<Self> {
        let webhooks = Webhooks::new(host, plugin.state());
        server.listening().await?.server.add(&webhooks);
        Ok(Self {
            host: host.clone(),
            server: server.clone(),
            webhooks,
            confinement: confinement.clone(),
            loaded: Vec::new(),
            registered: None,
            converted: BTreeSet::new(),
        })
    }

    /// Makes a revision ready to answer.
    pub async fn load(&mut self, revision: &Revision) -> Result<()> {
        self.confinement.check_conversions(revision.manifest())?;
        let known = self.find(revision);
        let started = match known {
            Some(started) => started,
            None => {
                let candidate = Candidate::new(&self.host, self.webhooks.plugin(), revision.clone())?;
                WebhookRevision::start(&self.webhooks, candidate).await?
            }
        };
        self.loaded.retain(|(other, _)| !is_same(other, revision));
        self.loaded.push((revision.clone(), started));
        Ok(())
    }

    fn find(&self, revision: &Revision) -> Option<Arc<WebhookRevision>> {
        self.loaded.iter().find(|(other, _)| is_same(other, revision)).map(|(_, started)| started.clone())
    }

    /// With no `good` revision, the latest answers. `canary` makes that of a new revision.
    pub fn route(
        &mut self,
        good: Option<&Revision>,
        new: Option<(&Revision, impl FnOnce(Arc<WebhookRevision>) -> Canary)>,
    ) {
        let latest = self.loaded.last().map(|(_, started)| started.clone());
        let routing = Routing {
            stable: good.and_then(|good| self.find(good)).or(latest.clone()),
            canary: new.and_then(|(new, canary)| self.find(new).map(canary)),
            other: latest,
            ..Routing::default()
        };
        self.loaded.retain(|(_, started)| routing.all().any(|used| Arc::ptr_eq(used, started)));
        self.webhooks.route(Some(Ok(routing)));
    }

    pub fn regression(&self, rollout: u32) -> Option<String> {
        self.webhooks.regression().borrow().clone().filter(|it| it.rollout == rollout).map(|it| it.reason)
    }

    async fn configure<T>(&self, revision: &Revision, make: impl FnOnce(&Configuration) -> T) -> Result<T> {
        let listening = self.server.listening().await?;
        Ok(make(&Configuration {
            name: self.name(),
            plugin: self.webhooks.plugin(),
            manifest: revision.manifest(),
            confinement: &self.confinement,
            host: None,
            is_dry_run: false,
            client_config: &|route| listening.client_config(route),
        }))
    }

    fn name(&self) -> String {
        format!("kubegraft-run.{}", dns_name(self.webhooks.plugin()))
    }

    /// Returns once the API server calls the revision's admission webhooks.
    pub async fn register(&mut self, revision: &Revision) -> Result<()> {
        let objects = self.configure(revision, |configuration| configuration.objects()).await?;
        if self.registered.as_ref() == Some(&objects) {
            return Ok(());
        }
        // What follows may be cancelled, and must then be both done again and cleaned up.
        self.registered = Some(Default::default());
        for (kind, object) in WebhookKind::BOTH.into_iter().zip(objects.clone()) {
            if let Err(error) = self.apply(kind, object).await {
                let _ = delete_configurations(self.host.home(), &self.name()).await;
                return Err(error).context("cannot register its webhooks");
            }
        }
        self.registered = Some(objects);
        tracing::info!(name = self.name(), "registered its webhooks");
        Ok(())
    }

    /// The configuration gets one more webhook, which matches only a dry run of this function's. When that is called,
    /// the API server has seen the others, and can reach them.
    async fn apply(&self, kind: WebhookKind, mut object: Value) -> Result<()> {
        let (client, plugin, nonce) = (self.host.home(), self.webhooks.plugin(), format!("{:016x}", fastrand::u64(..)));
        let probe = json!({
            "name": format!("{nonce}.{}", entry_name(plugin, "probe")),
            "clientConfig": self.server.listening().await?.client_config(Route::Probe { plugin }),
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {PROBE_LABEL: nonce}},
            "timeoutSeconds": 5,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        let others = object["webhooks"].as_array().cloned().unwrap_or_default();
        object["webhooks"] = [probe].into_iter().chain(others).collect();
        let resource = client.resolve(&kind_of(kind)).await?;
        let request = Request::to(&resource, None, Some(&self.name()), None)?.param("fieldManager", "kubegraft");
        client.send(&request.param("force", true).with_patch(PatchType::Apply, object.to_string())).await?;

        let namespaces = client.resolve(&Kind::new("v1", "Namespace")).await?;
        let metadata = json!({"name": format!("kubegraft-probe-{nonce}"), "labels": {PROBE_LABEL: nonce}});
        let request = Request::to(&namespaces, None, None, None)?.param("dryRun", "All");
        let request = request.with_body(Method::POST, json!({"metadata": metadata}).to_string());
        let deadline = Instant::now() + PROBE_FOR;
        loop {
            match client.send(&request).await {
                Err(error) if error.message.contains(PROBE_ANSWER) => return Ok(()),
                Err(error) if error.message.contains(&format!("{nonce}.probe.")) => bail!(
                    "the API server cannot reach this machine's loopback, as it cannot from a container or through a \
                     tunnel; use `kubegraft dev`, or install the plugin with `kubegraft manifests`"
                ),
                _ => ensure!(Instant::now() < deadline, "the API server does not call admission webhooks"),
            }
            sleep(PROBE_EVERY).await;
        }
    }

    /// Returns the revision's info, with CRDs that convert through this process. Those that still convert through an
    /// earlier one do so at once, since their objects cannot be checked otherwise.
    pub async fn take_crds(&mut self, revision: &Revision) -> Result<Info> {
        let (client, plugin) = (self.host.home(), self.webhooks.plugin());
        let mut info = revision.module().info().clone();
        let client_config = self.server.listening().await?.client_config(Route::Convert { plugin });
        for name in WebhookGrants::asked_by(revision.manifest(), &info).convert {
            let live = client.get::<Value>(&crd_kind(), "", &name).await?.unwrap_or_default();
            let before = &live["spec"]["conversion"]["webhook"]["clientConfig"];
            ensure!(
                before.is_null() || is_local(before, plugin),
                "the CRD {name} converts through another webhook, which this would replace; run without --install-crds"
            );
            self.converted.insert(name.clone());
            if !before.is_null() && *before != client_config {
                let patch = json!({"spec": {"conversion": {"webhook": {"clientConfig": client_config}}}});
                let request = Request::to(&*client.resolve(&crd_kind()).await?, None, Some(&name), None)?;
                client.send(&request.with_patch(PatchType::Merge, patch.to_string())).await?;
            }
        }
        info.crds = self.configure(revision, |configuration| configuration.crds(&info)).await?;
        Ok(info)
    }

    /// Leaves nothing in the cluster that calls this process.
    pub async fn unregister(self) {
        let (client, plugin) = (self.host.home(), self.webhooks.plugin());
        let unregister = async {
            if self.registered.is_some() {
                delete_configurations(client, &self.name()).await?;
            }
            for crd in &self.converted {
                end_conversion(client, client, crd, |config| is_local(config, plugin)).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = unregister.await {
            tracing::warn!(
                plugin,
                error = format!("{error:#}"),
                "its webhooks are still registered; run it again, and stop it"
            );
        }
    }
}

fn is_local(client_config: &Value, plugin: &str) -> bool {
    client_config["url"].as_str().is_some_and(|url| url.starts_with("https://127.0.0.1:"))
        && converts_through(client_config, plugin)
}
