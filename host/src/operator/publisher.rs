//! Keeps a Plugin's stored status equal to the leader's.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    PluginObject, crd,
    site::Site,
    status::{ConditionType, Status},
};
use crate::{
    api::{Client, Error, PatchType, Request},
    model::Object,
    plugin::Slot,
    telemetry::{Measure, PluginLog, Sampled, Samples},
};

/// How often a running plugin's troubles are looked at, and a failed write is tried again.
const TICK: Duration = Duration::from_secs(1);
/// An error may be worded differently each time, which is not worth a write each second.
const REWORD_EVERY: Duration = Duration::from_secs(30);

/// The status as it should be. It lasts for one term as leader.
pub(super) struct Publisher {
    site: Arc<Site>,
    object: watch::Receiver<Arc<PluginObject>>,
    status: watch::Sender<Status>,
}

impl Publisher {
    pub fn new(site: Arc<Site>, object: watch::Receiver<Arc<PluginObject>>) -> Arc<Self> {
        let status = watch::Sender::new(object.borrow().status.clone());
        let publisher = Arc::new(Self { site, object, status });
        publisher.site.host.metrics().observe(&publisher);
        publisher
    }

    pub fn current(&self) -> Status {
        self.status.borrow().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_if_modified(|status| {
            let before = status.clone();
            status.host.clone_from(&self.site.identity);
            change(status);
            *status != before
        });
    }

    /// Never ends. It writes nothing before the first [`Self::update`].
    pub async fn run(&self, slot: &Slot, log: &PluginLog) {
        let mut changes = self.status.subscribe();
        let _ = changes.wait_for(|status| status.host == self.site.identity).await;
        let (mut reworded_at, mut last_error) = (Instant::now(), None);
        // The last write, and the version that the watch must reach before it can show that.
        let mut written: Option<(Status, Option<u64>)> = None;
        loop {
            self.note_troubles(slot, log, &mut reworded_at);
            let (status, object) = (changes.borrow_and_update().clone(), self.object.borrow().clone());
            let unseen = written.as_ref().filter(|(_, version)| *version > object.version);
            let stored = unseen.map_or(&object.status, |(status, _)| status);
            if status != *stored {
                if written.is_some() && !stored.host.is_empty() && stored.host != status.host {
                    tracing::warn!(other = stored.host, "another host runs this Plugin too; check their --selector");
                }
                match write(self.site.host.home(), &self.site.settings.namespace, &object, &status, false).await {
                    Ok(version) => (written, last_error) = (Some((status, version)), None),
                    Err(error) if last_error.replace(error.code) == Some(error.code) || error.code == 404 => {}
                    Err(error) => tracing::warn!(%error, "cannot write the Plugin's status"),
                }
            }
            let _ = timeout(TICK, changes.changed()).await;
        }
    }

    fn note_troubles(&self, slot: &Slot, log: &PluginLog, reworded_at: &mut Instant) {
        let trouble = slot.trouble();
        let (reason, message) = trouble.as_ref().map_or(("NoFailures", ""), |(reason, message)| (reason, message));
        self.update(|status| {
            status.dry_run = slot.dry_run();
            let old = status.condition(ConditionType::Degraded).filter(|old| old.reason == reason);
            let message = match old.filter(|_| reworded_at.elapsed() < REWORD_EVERY) {
                Some(old) => old.message.clone(),
                None => {
                    *reworded_at = Instant::now();
                    log.redact(message).into_owned()
                }
            };
            status.set(ConditionType::Degraded, status.observed_generation, trouble.is_some(), reason, &message);
        });
    }
}

/// Replaces the status of this very object, and returns its new version. With `unchanged`, only
/// if nobody has written it since it was read.
pub(super) async fn write(
    client: &Client,
    namespace: &str,
    object: &PluginObject,
    status: &Status,
    unchanged: bool,
) -> Result<Option<u64>, Error> {
    let mut patch = vec![json!({"op": "test", "path": "/metadata/uid", "value": object.uid})];
    let version = object.version.filter(|_| unchanged).map(|version| version.to_string());
    patch.extend(version.map(|version| json!({"op": "test", "path": "/metadata/resourceVersion", "value": version})));
    patch.push(json!({"op": "add", "path": "/status", "value": status}));
    let resource = client.resolve(&crd::kind()).await?;
    let request = Request::to(&resource, Some(namespace), Some(&object.name), Some("status"))?;
    let reply = client.send(&request.with_patch(PatchType::Json, json!(patch).to_string())).await?;
    Ok(Object::parse(&resource.kind, &reply).ok().and_then(|stored| stored.version))
}

impl Sampled for Publisher {
    fn sample(&self, samples: &mut Samples) {
        let (name, status) = (self.object.borrow().name.clone(), self.status.borrow());
        for condition in &status.conditions {
            samples.add(
                Measure::Condition,
                &[("plugin", &name), ("type", &condition.kind)],
                condition.is_true().into(),
            );
        }
    }
}
