//! A manifest's `reuseInstances`.

use kubegraft_tests::{Value, json};

use super::probe::Probe;

async fn reusing() -> Probe {
    let mut probe = Probe::new().await.with("reuseInstances", json!(true));
    probe.controller()["workers"] = json!(1);
    probe
}

fn count() -> Value {
    json!([{"do": "countCalls"}])
}

#[tokio::test]
async fn an_instance_serves_until_it_traps_or_its_revision_ends() {
    let mut probe = reusing().await;
    let host = probe.start().await;
    assert_eq!(probe.run(&host, count()).await, [1]);
    assert_eq!(probe.run(&host, count()).await, [2]);

    probe.submit("bad", json!([{"do": "explode"}])).await;
    host.wait_log(json!({"message": "reconcile failed", "key": probe.key("bad")})).await;
    probe.submit("bad", json!([])).await;
    probe.wait_reconciles(&host, "bad", 1).await;
    assert_eq!(probe.run(&host, count()).await, [1], "a trap left its instance in use");

    probe.config["absent"] = json!([]);
    probe.reconfigure(&host);
    host.wait_log(json!({"message": "plugin swapped"})).await;
    for name in ["run-0", "run-1", "run-2"] {
        probe.wait_reconciles(&host, name, 2).await;
    }
    assert_eq!(probe.run(&host, count()).await, [4], "only the new revision's three calls came before");
}

#[tokio::test]
async fn a_leaking_instance_is_replaced_before_it_reaches_a_limit() {
    let probe = reusing().await;
    let host = probe.start().await;
    for leak in [json!({"do": "allocate", "mib": 12}), json!({"do": "hoard", "times": 200})] {
        for _ in 0..8 {
            assert_eq!(probe.run(&host, json!([leak])).await, [true]);
        }
    }
    assert_eq!(host.logs(&json!({"message": "reconcile failed"})), [Value::Null; 0]);
}

#[tokio::test]
async fn each_call_has_its_own_share_of_the_log() {
    let probe = reusing().await;
    let host = probe.start().await;
    let flood = json!([{"do": "print", "text": "first"}, {"do": "log", "message": "flood", "times": 1000}]);
    probe.run(&host, flood).await;
    probe.run(&host, json!([{"do": "print", "text": "second"}])).await;
    host.wait_log(json!({"message": "second", "key": probe.key("run-1")})).await;
}
