//! From one release of an operator to the next.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kubegraft_tests::{
    Kind, json, kubegraft,
    operators::{PLUGIN, Served},
    run, temp_file,
};

use super::scenarios::{BUNDLE, bundle, certificate, trust_manager_at};

#[tokio::test]
async fn the_next_release_is_previewed_and_swapped_in_under_load() {
    let [old, new] = ["v0.24.0", "v0.25.0"].map(trust_manager_at);
    let (old_module, new_module) = (old.build(), new.build());
    let served = Served::start(&old, &old_module).await;
    let (site, cluster, sources) = (&served.site, &served.site.cluster, json!([{"inLine": certificate()}]));
    let create = async |name: &str| {
        cluster.create(bundle(name, sources.clone())).await;
        cluster.wait_for(Kind::CONFIG_MAP, &format!("play/{name}"), |_| true).await;
    };
    for number in 0..5 {
        create(&format!("before-{number}")).await;
    }

    let (config, mut diff) = (temp_file(new.config.to_string()), kubegraft());
    diff.args(["diff", "--running", PLUGIN, "--host-namespace", &site.namespace]).arg(&new_module);
    let previewed = run(diff.arg("--config").arg(&config).env("KUBECONFIG", cluster.kubeconfig())).await;
    println!("{}{}", previewed.stdout, previewed.stderr);
    assert!(previewed.code <= 1 && previewed.stderr.contains("5 objects"), "{previewed:?}");

    let lists = async || {
        let is_watched = |resource: &str| ["bundles", "configmaps", "namespaces"].contains(&resource);
        site.requests()
            .await
            .iter()
            .filter(|it| it.verb == "list" && is_watched(&it.resource) && !it.acting_as.is_empty())
            .count()
    };
    let (lists_before, is_over) = (lists().await, AtomicBool::new(false));
    // Each create and each patch goes through the webhook, and fails the test if that fails.
    let load = async {
        let mut count = 0;
        while !is_over.load(Relaxed) {
            count += 1;
            cluster.patch(BUNDLE, "before-0", json!({"metadata": {"annotations": {"count": count.to_string()}}})).await;
            if count % 20 == 0 {
                create(&format!("during-{count}")).await;
            }
        }
        count
    };
    let swap = async {
        served.apply(&new, &new_module, &[]).await;
        site.wait_rollout(PLUGIN, json!({"phase": "Complete"})).await;
        is_over.store(true, Relaxed);
    };
    let (requests, ()) = tokio::join!(load, swap);
    println!("{requests} requests went through the webhook meanwhile");
    assert!(requests >= 20);
    create("after").await;
    assert_eq!(lists().await, lists_before);
    site.wait_reason(PLUGIN, "Degraded", "NoFailures").await;
}
