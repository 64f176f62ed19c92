//! The metrics of a host that has the chart's flags and RBAC, scraped as its ServiceMonitor says.

use std::fs;

use kubegraft_tests::{
    Cluster, Host, Installation, Value, includes, json, key_of,
    scrape::{Account, Scraper},
};

use super::{only, render};

/// A release with a ServiceMonitor. The cluster has its RBAC.
struct Release {
    site: Installation,
    objects: Vec<Value>,
}

impl Release {
    async fn new(mut values: Value) -> Self {
        let site = Installation::new(&Cluster::home().await).await;
        values["serviceMonitor"]["enabled"] = json!(true);
        values["tenantInquiries"] = json!(false);
        Self { objects: render("kubegraft", &site.namespace, &values).await, site }
    }

    fn pod(&self) -> &Value {
        &only(&self.objects, "Deployment")["spec"]["template"]["spec"]
    }

    fn endpoint(&self) -> &Value {
        &only(&self.objects, "ServiceMonitor")["spec"]["endpoints"][0]
    }

    fn cluster_roles(&self) -> Vec<&Value> {
        self.objects.iter().filter(|object| object["kind"] == "ClusterRole").collect()
    }

    /// The pod's flags for metrics, on any free port.
    fn flags(&self) -> Vec<String> {
        let args = self.pod()["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str);
        args.filter(|arg| arg.starts_with("--metrics-")).map(|arg| arg.replace(":8080", ":0")).collect()
    }

    async fn scraper(&self, host: &Host) -> Scraper {
        Scraper::of(host, self.endpoint()["scheme"].as_str().unwrap_or("http")).await
    }
}

#[tokio::test]
async fn by_default_prometheus_gets_in_to_each_replica_and_others_do_not() {
    let release = Release::new(json!({})).await;
    let expected = json!({
        "bearerTokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token",
        "tlsConfig": {"insecureSkipVerify": true},
    });
    let prometheus = Account::create(&release.site.cluster).await;
    prometheus.allow("/metrics").await;
    let stranger = Account::create(&release.site.cluster).await;

    let start = async || release.site.host().args(release.flags()).args(["--leader-elect"]).start().await;
    for host in &[start().await, start().await] {
        let scraper = release.scraper(host).await;
        assert_eq!(scraper.status().await, 401);
        assert_eq!(scraper.with_token(&stranger.token(&[]).await).status().await, 403);
        assert_eq!(scraper.with_token(&prometheus.token(&[]).await).status().await, 200);
        assert!(host.passes_probe("/healthz").await && host.passes_probe("/readyz").await);
    }
    assert!(includes(release.endpoint(), &expected), "{}", release.endpoint());
}

#[tokio::test]
async fn a_certificate_and_a_token_can_come_from_secrets() {
    let values = json!({"metrics": {"certSecret": "tls"}, "serviceMonitor": {"tokenSecret": "scraper"}});
    let release = Release::new(values).await;
    let name = format!("kubegraft-metrics.{}.svc", release.site.namespace);
    let expected = json!({
        "port": "metrics", "interval": "30s", "scheme": "https",
        "authorization": {"credentials": {"name": "scraper", "key": "token"}},
        "tlsConfig": {"serverName": name, "ca": {"secret": {"name": "tls", "key": "ca.crt"}}},
    });
    assert_eq!(*release.endpoint(), expected);

    let find =
        |list: &Value, pattern: Value| list.as_array().unwrap().iter().find(|it| includes(it, &pattern)).cloned();
    let volume = find(&release.pod()["volumes"], json!({"secret": {"secretName": "tls"}})).unwrap();
    let mount = find(&release.pod()["containers"][0]["volumeMounts"], json!({"name": volume["name"]})).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let issued = rcgen::generate_simple_self_signed([name.clone()]).unwrap();
    fs::write(dir.path().join("tls.crt"), issued.cert.pem()).unwrap();
    fs::write(dir.path().join("tls.key"), issued.signing_key.serialize_pem()).unwrap();
    let mounted = |flag: String| flag.replace(mount["mountPath"].as_str().unwrap(), dir.path().to_str().unwrap());
    let host = release.site.host().args(release.flags().into_iter().map(mounted)).start().await;

    let account = Account::create(&release.site.cluster).await;
    let reader = release.cluster_roles().into_iter().map(key_of).find(|role| role.ends_with(":metrics-reader"));
    account.bind(&reader.unwrap(), "/metrics").await;
    let scraper = release.scraper(&host).await.verifying(&name, issued.cert.der());
    assert_eq!(scraper.with_token(&account.token(&[]).await).status().await, 200);
}

#[tokio::test]
async fn the_host_gains_only_the_two_reviews_and_loses_them_with_the_check() {
    let secure = Release::new(json!({})).await;
    let bound = &only(&secure.objects, "ClusterRoleBinding")["roleRef"]["name"];
    let role = secure.cluster_roles().into_iter().find(|role| role["metadata"]["name"] == *bound).unwrap();
    let expected = json!([
        {"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]},
        {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
    ]);
    assert_eq!(role["rules"], expected);

    let open = Release::new(json!({"metrics": {"secure": false}})).await;
    assert!(
        open.objects.iter().all(|object| object["kind"] != "ClusterRole" && object["kind"] != "ClusterRoleBinding")
    );
    assert_eq!(*open.endpoint(), json!({"port": "metrics", "interval": "30s"}));
    let host = open.site.host().args(open.flags()).start().await;
    assert_eq!(open.scraper(&host).await.status().await, 200);
}

/// As after `helm upgrade --reuse-values` from a chart that had no such values.
#[tokio::test]
async fn missing_values_do_not_open_the_metrics() {
    let release = Release::new(json!({"metrics": null})).await;
    assert_eq!(release.flags(), ["--metrics-bind-address=:0"]);
    assert_eq!((&release.endpoint()["scheme"], release.cluster_roles().len()), (&json!("https"), 2));
}
