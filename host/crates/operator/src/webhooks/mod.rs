//! Serves one Plugin's webhooks, on the leader and on every standby alike.
//!
//! This runs beside the Plugin's supervisor, and knows of it only what the status says. So a supervisor that waits, has
//! been suspended or is draining holds up no request.

mod converter;
mod endpoint;
mod registrar;
mod revisions;

use std::{future::pending, sync::Arc, time::Duration};

use kubegraft_informer::client::{PatchType, Request};
use kubegraft_runtime::{
    grants::WebhookGrants,
    plugin::{ActivationError, PluginState, Webhooks},
};
use kubegraft_telemetry::PluginLog;
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::{converter::Converter, endpoint::WebhookSettings, registrar::remove_webhooks};
pub(crate) use self::{endpoint::Endpoint, registrar::FINALIZER};
use self::{registrar::Registrar, revisions::Revisions};
use crate::{CONTROL_ANNOTATION, Control, PluginObject, crd, removal::roles::current_specs, serve::OperatorContext};

type Updates = watch::Receiver<Arc<PluginObject>>;

/// The last generation of a Plugin whose webhooks answer here, and that the API server has been told of.
pub(crate) type Registered = watch::Sender<i64>;

/// How long a revision waits for its webhooks before it starts without them.
pub(crate) const REGISTERED_WITHIN: Duration = Duration::from_secs(10);

/// All that the Plugin's spec grants, or that a revision which may still run was granted.
fn ever_granted(plugin: &PluginObject) -> WebhookGrants {
    let mut all = WebhookGrants::default();
    for granted in current_specs(plugin).into_iter().map(|spec| spec.grants.webhooks.clone()) {
        all.mutate.extend(granted.mutate);
        all.validate.extend(granted.validate);
        all.convert.extend(granted.convert);
    }
    all
}

/// Whether the API server may be calling the Plugin.
pub fn has_webhooks(plugin: &PluginObject) -> bool {
    !ever_granted(plugin).is_empty() || plugin.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

/// Follows one Plugin object.
pub(crate) struct WebhookServer {
    pub context: Arc<OperatorContext>,
    pub state: Arc<PluginState>,
    pub log: Arc<PluginLog>,
    pub updates: Updates,
    pub registered: Registered,
    /// The host is not ready until this is dropped.
    pub answering: Option<TaskTrackerToken>,
}

impl WebhookServer {
    /// Runs until the Plugin is gone. A host that is stopping goes on answering for as long as its process lasts.
    pub async fn run(mut self) {
        let mut updates = self.updates.clone();
        let context = self.context.clone();
        let gone = async {
            let _ = updates.wait_for(|_| false).await;
            if context.stop.is_cancelled() {
                pending::<()>().await;
            }
        };
        let follow = async {
            loop {
                self.answering.take_if(|_| !has_webhooks(&self.updates.borrow()));
                until(&self.updates, has_webhooks).await;
                let updates = self.updates.clone();
                tokio::select! {
                    () = self.serve() => {}
                    _ = until(&updates, |plugin| !has_webhooks(plugin)) => {}
                }
            }
        };
        tokio::select! {
            () = gone => {}
            () = follow => {}
        }
    }

    /// It never returns.
    async fn serve(&mut self) {
        let Self { context, state, log, updates, registered, answering } = self;
        let webhooks = Webhooks::new(&context.host, state);
        context.webhooks.open(context, &webhooks);
        let routed = watch::Sender::default();
        let mut revisions = Revisions::new(context, &webhooks, log, updates, answering.take());
        let registrar = Registrar { context, webhooks: &webhooks, updates, routed: routed.subscribe(), registered };
        tokio::join!(revisions.follow(&routed), registrar.run(), report_regressions(context, &webhooks, updates));
    }
}

/// Waits until the Plugin meets a condition. If it goes first, the caller is cancelled.
async fn until(updates: &Updates, condition: impl Fn(&PluginObject) -> bool) -> Arc<PluginObject> {
    let found = updates.clone().wait_for(|now| condition(now)).await.map(|now| now.clone());
    match found {
        Ok(plugin) => plugin,
        Err(_) => pending().await,
    }
}

/// The API server may send every request to a standby, and only the leader can roll back. So each replica asks for that
/// as `kubegraft rollout` would. It never returns.
async fn report_regressions(context: &OperatorContext, webhooks: &Webhooks, updates: &Updates) {
    let client = context.host.home().clone().fenced(None);
    let mut regressions = webhooks.regression();
    while regressions.changed().await.is_ok() {
        let Some(regression) = regressions.borrow_and_update().clone() else { continue };
        for failures in 0.. {
            let plugin = updates.borrow().clone();
            let control = plugin.control.for_rollout(regression.rollout);
            let is_current = plugin.status.rollout_in_progress().is_some_and(|it| it.number == regression.rollout);
            if !is_current || control.webhook_failure.is_some() {
                break;
            }
            let control = Control { webhook_failure: Some(regression.reason.clone()), ..control };
            let annotations = json!({CONTROL_ANNOTATION: json!(control).to_string()});
            let version = plugin.version.map(|version| version.to_string());
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}}).to_string();
            let report = async {
                let resource = client.resolve(&crd::kind()).await?;
                let request = Request::to(&resource, Some(&context.settings.namespace), Some(&plugin.name), None)?;
                client.send_to(&resource, &request.with_patch(PatchType::Merge, patch)).await
            };
            match report.await {
                Err(error) if error.code != 409 && failures == 0 => {
                    tracing::warn!(%error, "cannot tell the leader of a failing webhook yet");
                }
                Err(_) => {}
                Ok(_) => break,
            }
            sleep(ActivationError::SOON.delay(failures)).await;
        }
    }
}
