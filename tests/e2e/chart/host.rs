//! The host's own objects.

use std::collections::BTreeSet;

use kubegraft_tests::{Cluster, Kind, Value, includes, json, key_of};

use super::{helm, only, render};

/// Turns on all that is optional and needs no further CRD.
fn many_values() -> Value {
    json!({
        "selector": "team=a,tier in (1, 2)",
        "requireSignature": ["-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n"],
        "maxCalls": 64,
        "dashboard": {"enabled": true},
        "networkPolicy": {"enabled": true},
        "tracing": {"endpoint": "http://127.0.0.1:4318", "headersSecret": "collector"},
        "metrics": {"certSecret": "metrics-tls"},
        "podLabels": {"team": "a"},
        "tolerations": [{"operator": "Exists"}],
        "extraEnv": [{"name": "NO_PROXY", "value": "*"}],
        "extraVolumes": [{"name": "more", "configMap": {"name": "more"}}],
        "extraVolumeMounts": [{"name": "more", "mountPath": "/plugins/more"}],
    })
}

#[tokio::test]
async fn helm_lint_passes() {
    let mut everything = many_values();
    everything["serviceMonitor"] = json!({"enabled": true});
    everything["prometheusRule"] = json!({"enabled": true});
    everything["plugins"] = json!({"kubeflex-vcluster": {"enabled": true}, "virtualcluster": {"enabled": true}});
    for values in [json!({}), everything] {
        helm(&["lint", "--strict"], &values).await.unwrap();
    }
}

#[tokio::test]
async fn a_real_server_admits_it_under_restricted_pod_security() {
    let cluster = Cluster::home().await;
    let namespace = cluster.namespace("chart").await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.patch(Kind::NAMESPACE, &namespace, json!({"metadata": {"labels": labels}})).await;

    for (release, values) in [("kubegraft", json!({})), ("other", many_values())] {
        let objects = render(release, &namespace, &values).await;
        // Applying refuses a field that the server does not know.
        for object in &objects {
            cluster.apply(object.clone()).await;
        }
        // The server judges pods, and no controller here makes them from the Deployment.
        let template = only(&objects, "Deployment")["spec"]["template"].clone();
        let mut pod = Kind::new("v1", "Pod").object(&format!("{namespace}/{release}"), template);
        let admitted = pod.clone();
        pod["spec"]["securityContext"].take();
        let refusal = cluster.try_create(&pod).await.unwrap_err().to_string();
        assert!(refusal.contains("violates PodSecurity"), "{refusal}");
        let pod = cluster.create(admitted).await;
        assert_eq!(pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    }
}

#[tokio::test]
async fn two_releases_share_no_object_and_no_pod() {
    let a = render("kubegraft", "shared", &many_values()).await;
    let b = render("b", "shared", &many_values()).await;
    assert_eq!(key_of(only(&a, "ServiceAccount")), "shared/kubegraft");

    let names: BTreeSet<_> = a.iter().chain(&b).map(|object| (object["kind"].to_string(), key_of(object))).collect();
    assert_eq!(names.len(), a.len() + b.len());
    // What is cluster-scoped must also differ from that of a release in another namespace.
    let is_scoped =
        |key: &str| ["shared/", "kubegraft:shared:", "kubegraft.shared."].iter().any(|it| key.starts_with(it));
    assert!(names.iter().all(|(_, key)| is_scoped(key)), "{names:?}");

    let pod_labels = |objects| &only(objects, "Deployment")["spec"]["template"]["metadata"]["labels"];
    for (kind, pointer) in [
        ("Deployment", "/spec/selector/matchLabels"),
        ("PodDisruptionBudget", "/spec/selector/matchLabels"),
        ("NetworkPolicy", "/spec/podSelector/matchLabels"),
        ("Service", "/spec/selector"),
    ] {
        let selectors = Vec::from_iter(a.iter().filter(|it| it["kind"] == kind).map(|it| it.pointer(pointer).unwrap()));
        let is_own = |selector: &&Value| includes(pod_labels(&a), selector) && !includes(pod_labels(&b), selector);
        assert!(!selectors.is_empty() && selectors.iter().all(is_own), "{kind}");
    }
}

#[tokio::test]
async fn a_pod_is_given_longer_to_stop_than_its_calls() {
    let objects = render("kubegraft", "home", &json!({"shutdownTimeout": "45s"})).await;
    let pod = &only(&objects, "Deployment")["spec"]["template"]["spec"];
    assert_eq!(pod["terminationGracePeriodSeconds"], 55);
    assert!(pod["containers"][0]["args"].as_array().unwrap().contains(&json!("--shutdown-timeout=45s")), "{pod:#}");
}

#[tokio::test]
async fn a_rolling_update_is_given_longer_than_a_pod_may_stay_unready() {
    for (timeout, flag, deadline) in [(json!(null), "15m", 1500), (json!("90s"), "90s", 690), (json!("2h"), "2h", 7800)]
    {
        let objects = render("kubegraft", "home", &json!({"readyTimeout": timeout})).await;
        let spec = &only(&objects, "Deployment")["spec"];
        assert_eq!(spec["progressDeadlineSeconds"], deadline);
        let args = spec["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        assert!(args.contains(&json!(format!("--ready-timeout={flag}"))), "{args:?}");
    }
}

#[tokio::test]
async fn pods_run_only_on_nodes_of_the_images_architecture() {
    for (values, expected) in [
        (json!({}), json!("amd64")),
        (json!({"image": {"architecture": "arm64"}}), json!("arm64")),
        (json!({"image": {"architecture": ""}}), json!(null)),
        (json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}}), json!("arm64")),
    ] {
        let objects = render("kubegraft", "home", &values).await;
        let selector = &only(&objects, "Deployment")["spec"]["template"]["spec"]["nodeSelector"];
        assert_eq!((&selector["kubernetes.io/arch"], &selector["kubernetes.io/os"]), (&expected, &json!("linux")));
    }
}

#[tokio::test]
async fn tracing_sets_the_standard_variables_and_extra_ones_replace_them() {
    let env = async |values| {
        let objects = render("kubegraft", "home", &values).await;
        only(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["env"].clone()
    };
    assert_eq!(env(json!({})).await, Value::Null);

    let tracing = json!({"endpoint": "http://127.0.0.1:4318", "sampleRatio": 0, "headersSecret": "collector"});
    let extra = json!([{"name": "NO_PROXY", "value": "*"}, {"name": "OTEL_SERVICE_NAME", "value": "mine"}]);
    let expected = json!([
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://127.0.0.1:4318"},
        {"name": "OTEL_SERVICE_NAME", "value": "mine"},
        {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": "k8s.namespace.name=home,k8s.pod.name=$(POD_NAME)"},
        {"name": "OTEL_TRACES_SAMPLER", "value": "parentbased_traceidratio"},
        {"name": "OTEL_TRACES_SAMPLER_ARG", "value": "0"},
        {"name": "OTEL_EXPORTER_OTLP_HEADERS", "valueFrom": {"secretKeyRef": {"name": "collector", "key": "headers"}}},
        {"name": "NO_PROXY", "value": "*"},
    ]);
    assert_eq!(env(json!({"tracing": tracing, "extraEnv": extra})).await, expected);
}

#[tokio::test]
async fn a_bad_value_is_named() {
    let slow_aliyun = json!({"provisioner": "aliyun", "aliyunRequestTimeoutSeconds": 60});
    for (values, expected) in [
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"leaderElection": {"leaseDuration": "soon"}}), "leaseDuration"),
        (json!({"shutdownTimeout": "1m"}), "shutdownTimeout"),
        (json!({"readyTimeout": "1h30m"}), "readyTimeout"),
        (json!({"plugins": {"default": {"enabled": true, "module": "virtualcluster"}}}), "every pod"),
        (json!({"metrics": {"secure": false, "certSecret": "a"}}), "metrics.certSecret has no use"),
        (json!({"prometheusRule": {"enabled": true, "disabled": ["NoLeader"]}}), "there is no alert NoLeader"),
        (json!({"tracing": {"endpoint": "collector:4317"}}), "endpoint"),
        (json!({"tracing": {"sampleRatio": 10}}), "sampleRatio"),
        (json!({"networkPolicy": {"apiServerPorts": []}}), "apiServerPorts"),
        (json!({"requireSignature": ["cosign.pub"]}), "requireSignature"),
        (json!({"plugins": {"catapult": {"enabled": true}}}), "plugins.catapult.config needs managementCluster.group"),
        (json!({"plugins": {"widget": {"enabled": true}}}), "the image has no plugin called widget"),
        (json!({"plugins": {"kubegraft": {"enabled": true, "module": "virtualcluster"}}}), "host's ServiceAccount"),
        (json!({"plugins": {"virtualcluster": {"enabled": true, "config": slow_aliyun}}}), "set limits.timeout"),
    ] {
        let error = helm(&["template", "kubegraft"], &values).await.unwrap_err();
        assert!(error.contains(expected), "{values}: {error}");
    }
}
