//! The README's three commands.

use std::time::Duration;

use kubegraft_tests::{
    Installation, Kind, eventually, eventually_within, json, kubegraft,
    operators::{MEMCACHED, Operator},
    parse_yaml,
    registry::{Options, Registry},
    run,
    webhooks::Service,
};

use super::scenarios::DEPLOYMENT;

/// A debug build compiles slowly.
const COMPILES_WITHIN: Duration = Duration::from_secs(600);

#[tokio::test]
async fn a_host_with_the_default_budget_pulls_compiles_and_runs_an_operator() {
    let operator = Operator::memcached();
    let (module, registry) = (operator.build(), Registry::start(Options::default()).await);
    let site = Installation::new(&operator.cluster().await).await;
    let (service, cache) = (Service::new(&site).await, tempfile::tempdir().unwrap());
    let host = Service::replica(&site).args(["--cache-dir".as_ref(), cache.path()]).spawn();

    let pushed =
        run(kubegraft().arg("push").arg(module).args([&registry.reference("memcached:1.0"), "--plain-http"])).await;
    assert_eq!(pushed.code, 0, "{pushed:?}");
    let printed =
        run(kubegraft().args(["manifests", pushed.stdout.trim(), "--plain-http", "--namespace", &site.namespace]))
            .await;
    assert_eq!(printed.code, 0, "{printed:?}");
    site.apply(service.with_port(parse_yaml(&printed.stdout))).await;

    eventually_within(COMPILES_WITHIN, "the plugin to run", async || {
        let status = site.cluster.get(Kind::PLUGIN, &site.key("memcached")).await["status"].take();
        if status["active"].is_object() { Ok(()) } else { Err(status) }
    })
    .await;
    service.add(&host).await;
    let object = MEMCACHED.object("play/a", json!({"spec": {"size": 2}}));
    eventually("its webhooks", async || site.cluster.try_create(&object).await).await;
    site.cluster.wait_for(DEPLOYMENT, "play/a", |it| it["spec"]["replicas"] == 2).await;
    site.wait_reason("memcached", "Degraded", "NoFailures").await;
}
