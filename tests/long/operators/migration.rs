//! The way from a native operator to its plugin and back, as `docs/existing-operators.md` has it.

use kubegraft_tests::{
    Kind, Value, eventually, json, kubegraft,
    operators::{MEMCACHED, Native, Operator, PLUGIN, Served},
    succeed,
    webhooks::{MUTATING, VALIDATING},
};

use super::scenarios::DEPLOYMENT;

#[tokio::test]
async fn a_plugin_is_tried_beside_the_native_operator_takes_over_and_hands_back() {
    let operator = Operator::memcached();
    let (module, program, cluster) = (operator.build(), operator.build_natively(), operator.cluster().await);
    let native = Native::start(&operator, &program, &cluster, "").await;
    let resize = async |size: u32| {
        cluster.patch(MEMCACHED, "play/a", json!({"spec": {"size": size}})).await;
        cluster.wait_for(DEPLOYMENT, "play/a", |it| it["spec"]["replicas"] == size).await;
    };
    let owners = async || {
        let mut object = cluster.get(MEMCACHED, "play/a").await;
        let entries = object["metadata"]["managedFields"].as_array().unwrap().iter();
        let mut managers = Vec::from_iter(entries.map(|it| format!("{} {}", it["manager"], it["subresource"])));
        managers.sort();
        (managers, object["metadata"]["finalizers"].take())
    };
    for key in ["play/a", "play/b"] {
        cluster.create(MEMCACHED.object(key, json!({"spec": {"size": 1}}))).await;
        cluster.wait_for(DEPLOYMENT, key, |_| true).await;
    }
    resize(2).await;
    let is_available = |it: &Value| it["status"]["conditions"][0]["status"] == "True";
    for key in ["play/a", "play/b"] {
        cluster.wait_for(MEMCACHED, key, is_available).await;
    }
    let before = owners().await;

    // Outside a pod, the native program cannot tell in which namespace to take its Lease.
    let manifest: Value = succeed(kubegraft().args(["inspect", "-ojson"]).arg(&module)).parse().unwrap();
    let lease = format!("play/{}", manifest["manifest"]["waitsForLease"].as_str().unwrap());
    let renewed = jiff::Timestamp::now().strftime("%FT%T.000000Z").to_string();
    let spec = json!({"holderIdentity": "native", "renewTime": renewed, "leaseDurationSeconds": 3600});
    cluster.create(Kind::LEASE.object(&lease, json!({"spec": spec}))).await;

    let served = Served::on(&cluster, &module).await;
    let site = &served.site;
    let writes = async || {
        let requests = site.requests().await.into_iter();
        requests.filter(|it| it.is_write() && !it.is_dry_run() && it.namespace == "play").count()
    };
    let dry_run = async || {
        served.apply(&operator, &module, &["--set=mode=DryRun"]).await;
        site.wait_current(PLUGIN).await;
    };
    dry_run().await;
    eventually("a dry run of both objects", async || {
        let labels = [("controller", "memcached")];
        let count = served.host.metrics().await.sum("controller_runtime_reconcile_total", &labels);
        count.filter(|count| *count >= 2.0).ok_or(format!("{count:?}"))
    })
    .await;
    assert_eq!(site.status(PLUGIN).await["dryRun"]["wouldWrite"], 0);

    served.apply(&operator, &module, &[]).await;
    let waiting = site.wait_reason(PLUGIN, "UpToDate", "LeaseHeld").await;
    assert!(waiting["message"].as_str().unwrap().contains(&lease), "{waiting}");
    resize(3).await;
    assert_eq!(writes().await, 0);

    native.process.stop().await;
    cluster.patch(Kind::LEASE, &lease, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    site.wait_current(PLUGIN).await;
    cluster.delete_and_wait(MUTATING, "memcached-mutating-webhook-configuration").await;
    cluster.delete_and_wait(VALIDATING, "memcached-validating-webhook-configuration").await;
    let object = MEMCACHED.object("play/c", json!({"spec": {"size": 1}}));
    let created = eventually("only the plugin's webhooks", async || cluster.try_create(&object).await).await;
    assert_eq!(created["metadata"]["labels"]["defaulted"], "yes");
    cluster.wait_for(DEPLOYMENT, "play/c", |_| true).await;
    cluster.delete_and_wait(MEMCACHED, "play/c").await;
    resize(4).await;
    assert_eq!(owners().await, before);
    // The native program has put the finalizer there.
    cluster.delete_and_wait(MEMCACHED, "play/b").await;

    dry_run().await;
    let written = writes().await;
    let _native = Native::start(&operator, &program, &cluster, "").await;
    resize(5).await;
    assert_eq!((owners().await, writes().await), (before, written));
    cluster.delete_and_wait(Kind::PLUGIN, &site.key(PLUGIN)).await;
    cluster.delete_and_wait(MEMCACHED, "play/a").await;
}
