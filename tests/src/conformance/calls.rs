//! How a guest's calls begin and end, and what they tell the host.

use serde_json::{Value, json};

use super::{Guest, TEXT, labelled};
use crate::{Kind, eventually, includes, unique};

impl Guest<'_> {
    pub(super) async fn failures_and_requeues_decide_the_next_call(&self) {
        let terminal = self.ask("terminal").await;
        self.host.wait_error(&terminal, TEXT).await;
        let retry = self.ask("retry").await;
        let requeue = self.ask("requeue").await;
        for key in [&retry, &requeue] {
            assert_eq!(self.result(key).await, json!({"attempts": 3}), "{key}");
            self.host.wait_passes(key, 3).await;
        }

        let failures = |key: &str| self.host.logs(&json!({"message": "reconcile failed", "key": key}));
        let retried = failures(&retry);
        assert_eq!(retried.len(), 2, "{retried:?}");
        for (line, error) in retried.iter().zip(["attempt 1 failed", "attempt 2 failed"]) {
            assert!(text(&line["error"]).contains(error) && line["terminal"].is_null(), "{line}");
        }
        // By now a retry would have followed, as two of a later key's have.
        assert!(matches!(&failures(&terminal)[..], [line] if line["terminal"] == true), "{:?}", failures(&terminal));

        let ends = self.host.logs(&json!({"message": "reconciled", "key": requeue}));
        assert_eq!(
            Vec::from_iter(ends.iter().map(|line| text(&line["result"]))),
            ["requeue", "requeue_after", "success"]
        );
        assert_eq!(ends[1]["after"], "50ms");
        assert_eq!(self.crashes().await, 0.0, "an ordinary error is no crash");
    }

    pub(super) async fn state_is_kept(&self) {
        let result = self.result(&self.ask("state").await).await;
        assert_eq!(result, json!({"keys": ["state/a", "state/b"], "value": TEXT, "left": 0}));
    }

    pub(super) async fn reports_reach_the_host(&self) {
        let key = self.ask("report").await;
        assert_eq!(self.result(&key).await, json!({"reported": true}));
        let line = self.host.wait_log(json!({"message": "reporting", "key": key})).await;
        assert!(text(&line["level"]).eq_ignore_ascii_case("info") && fields(&line)["text"] == TEXT, "{line}");
        assert_eq!(self.host.metrics().await.sum("kubegraft_plugin_reports_total", &[("trial", "report")]), Some(2.0));

        let event = self.cluster.wait_event(&self.namespace, json!({"reason": "Reported"})).await;
        let uid = &self.cluster.get(super::TRIAL, &key).await["metadata"]["uid"];
        let regarding = json!({"kind": "Trial", "name": "report", "uid": uid});
        assert!(includes(&event, &json!({"type": "Warning", "message": TEXT, "involvedObject": regarding})), "{event}");
    }

    pub(super) async fn a_router_gets_every_cause(&self) {
        let woken =
            async |name: &str| self.host.wait_log(json!({"message": "reconciled", "key": self.key(name)})).await;
        woken("earlier-listed").await;
        let secret = self.key("routed");
        self.cluster.create(labelled(Kind::SECRET, &secret, "old")).await;
        woken("old-added").await;
        self.cluster.patch(Kind::SECRET, &secret, json!({"metadata": {"labels": {"trial": "new"}}})).await;
        woken("old-changed").await;
        woken("new-changed").await;
        self.cluster.delete(Kind::SECRET, &secret).await;
        woken("new-deleted").await;
    }

    pub(super) async fn a_controller_without_a_primary_takes_any_key(&self) {
        let name = "no object/has 100% of this name";
        let annotated = json!({"metadata": {"annotations": {"loose": name}}});
        self.cluster.create(Kind::SECRET.object(&self.key("loose"), annotated)).await;
        let line = self.host.wait_log(json!({"message": "keyed"})).await;
        assert_eq!(fields(&line)["name"], name, "{line}");
    }

    pub(super) async fn each_call_has_a_fresh_instance(&self) {
        for _ in 0..3 {
            assert_eq!(self.calls_of_an_instance().await, 1);
        }
    }

    pub(super) async fn an_instance_is_used_again(&self) {
        // Which idle instance gets a call is the host's choice.
        let probe = async || Some(self.calls_of_an_instance().await).filter(|&calls| calls > 1).ok_or("a fresh one");
        eventually("an instance that has been called before", probe).await;
    }

    pub(super) async fn a_crash_is_explained(&self) {
        let message = "the fuse was lit 💥";
        let key = self.ask_as("crash", json!({"action": "crash", "text": message})).await;
        self.host.wait_error(&key, "trapped").await;
        // Otherwise it would be retried for as long as the host runs.
        self.cluster.delete(super::TRIAL, &key).await;

        let mut errors = self.host.logs(&json!({"key": key}));
        errors.retain(|line| text(&line["level"]).eq_ignore_ascii_case("error"));
        assert!(errors.iter().any(|line| text(&line["message"]).contains(message)), "no message in {errors:?}");
        let names_the_function = |holder: &Value| text(&holder["backtrace"]).contains("explode");
        let has_backtrace = errors.iter().any(|line| names_the_function(line) || names_the_function(&fields(line)));
        assert!(has_backtrace, "no backtrace names `explode` in {errors:?}");
        assert!(self.crashes().await >= 1.0);
    }

    async fn calls_of_an_instance(&self) -> u64 {
        let key = self.ask_as(&unique("instance"), json!({"action": "instance"})).await;
        self.result(&key).await["calls"].as_u64().expect("`calls` is a whole number")
    }

    async fn crashes(&self) -> f64 {
        self.host.metrics().await.sum("controller_runtime_reconcile_panics_total", &[]).expect("the host counts panics")
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The fields that the guest gave a log line.
fn fields(line: &Value) -> Value {
    serde_json::from_str(text(&line["fields"])).unwrap_or_else(|_| line["fields"].clone())
}
