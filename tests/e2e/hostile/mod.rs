//! Guests that do their worst, each beside a healthy neighbour.

mod floods;
mod loading;
mod names;

use kubegraft_tests::{Endpoint, Host, Kind, Module, Value, component, json};

use crate::host::probe::{Probe, codes};

/// A host with the plugins `hostile` and `probe`.
struct Street {
    hostile: Probe,
    neighbour: Probe,
    host: Host,
}

impl Street {
    /// Waits for both to start.
    async fn with(hostile: Probe) -> Self {
        let street = Self::spawn(&hostile.cluster.clone(), hostile, component("probe"), &[]).await;
        street.host.wait_log(json!({"message": "plugin started", "plugin": "hostile"})).await;
        street
    }

    /// Waits only for the neighbour.
    async fn spawn(endpoint: &impl Endpoint, hostile: Probe, module: impl Into<Module>, flags: &[&str]) -> Self {
        let neighbour = Probe::new().await.allow("", "configmaps", &["create"]);
        let neighbour = neighbour.allow("events.k8s.io", "events", &["create", "patch"]);
        let host = neighbour.on(endpoint).module("hostile", module).config("hostile", hostile.config.clone());
        let host = host.args(flags).spawn();
        host.wait_log(json!({"message": "plugin started", "plugin": "probe"})).await;
        Self { hostile, neighbour, host }
    }

    /// The results of the hostile plugin's steps.
    async fn run(&self, script: Value) -> Vec<Value> {
        self.hostile.run(&self.host, script).await
    }

    /// It can still write, keep state and record an Event.
    async fn assert_neighbour_is_well(&self) {
        let Self { neighbour, host, .. } = self;
        let map = neighbour.map("well", "v", json!({}));
        let script = json!([
            {"do": "create", "body": map},
            {"do": "store", "key": "k", "new": "v"},
            {"do": "event", "body": map, "reason": "Well"},
        ]);
        assert_eq!(codes(&neighbour.run(host, script).await), [200; 3]);
        let has_event =
            async || neighbour.cluster.list(Kind::EVENT, Some(&neighbour.namespace)).await.pop().ok_or("none");
        assert_eq!(kubegraft_tests::eventually("the neighbour's Event", has_event).await["reason"], "Well");
    }
}
