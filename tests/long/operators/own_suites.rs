//! The operators' own tests, with the plugin doing the work.

use std::{fs, process::Command};

use kubegraft_tests::{
    Cluster, Host, Kind, json,
    operators::{Operator, Served},
    read_yaml_dir, succeed, temp_file,
};

use super::scenarios;

const NEW_MANAGER: &str = "ctrl.NewManager(cfg, ";
/// The suite's own manager then serves its cache, and never starts a controller.
const NEW_FOLLOWER: &str = r#"func(options ctrl.Options) (ctrl.Manager, error) {
    options.LeaderElection, options.LeaderElectionNamespace, options.LeaderElectionID = true, "default", "taken"
    options.Metrics.BindAddress = "0"
    return ctrl.NewManager(cfg, options)
}("#;

fn go_test(operator: &Operator, cluster: &Cluster) -> Command {
    let mut go = Command::new("go");
    go.args(["test", "-count=1", "-vet=off", "-v", "-timeout=20m"]).current_dir(&operator.source);
    go.env("USE_EXISTING_CLUSTER", "true").env("KUBECONFIG", cluster.kubeconfig()).env("NO_PROXY", "127.0.0.1");
    go
}

async fn pass(mut go: Command) {
    let output = tokio::task::spawn_blocking(move || succeed(go.arg("-ginkgo.no-color"))).await.unwrap();
    let summary = output.lines().find(|line| line.starts_with("SUCCESS!")).unwrap();
    assert!(!summary.contains(" 0 Passed"), "{summary}");
    println!("{summary}");
}

/// These suites expect what envtest gives them: no garbage collector, and no webhooks.
async fn pass_envtest_suite(operator: &Operator, package: &str, crds: &[&str], flags: &[&str]) {
    let (module, cluster) = (operator.build(), Cluster::without_controllers().await);
    for crd in crds.iter().flat_map(|folder| read_yaml_dir(operator.source.join(folder))) {
        cluster.install_crd(crd).await;
    }
    let spec = json!({"holderIdentity": "the plugin", "leaseDurationSeconds": 86400});
    cluster.create(Kind::LEASE.object("default/taken", json!({"spec": spec}))).await;
    let _host = Host::on(&cluster).module("operator", module).args(["--log-level=info"]).start().await;

    let suite = operator.source.join(package).join("suite_test.go");
    let source = fs::read_to_string(&suite).unwrap();
    assert!(source.contains(NEW_MANAGER));
    let changed = temp_file(source.replace(NEW_MANAGER, NEW_FOLLOWER));
    let overlay = temp_file(json!({"Replace": {suite.to_str().unwrap(): *changed}}).to_string());
    let mut go = go_test(operator, &cluster);
    go.arg("-overlay").arg(&overlay).args([package, "-run=TestAPIs"]).args(flags);
    pass(go).await;
}

#[tokio::test]
async fn ipam() {
    let crds = ["config/crd/bases", "config/crd/test"];
    pass_envtest_suite(&scenarios::ipam_provider(), "./internal/controllers", &crds, &[]).await;
}

#[tokio::test]
async fn jobset() {
    let crds = ["config/components/crd/bases"];
    // Three of these turn on a feature gate in the suite's own process. The fourth expects a webhook that the suite
    // does not install, and fails natively too.
    let skip = "-ginkgo.skip=with RestartJob(AndIgnoreMaxRestarts)? failure policy|the ElasticJobSet feature gate";
    pass_envtest_suite(&scenarios::jobset_controller(), "./test/integration/controller", &crds, &[skip]).await;
}

/// Its integration suite starts a manager with other options for each test, so this is its smoke suite.
#[tokio::test]
async fn trust_manager() {
    let mut operator = scenarios::trust_manager_at("v0.24.0");
    let module = operator.build();
    let package = json!({"name": "test", "version": "1", "bundle": scenarios::certificate()});
    let file = json!({"path": "/packages/cas.json", "content": package.to_string()});
    operator.config = json!({"args": ["--default-package-location=/packages/cas.json"], "files": {"cas": file}});
    let served = Served::start(&operator, &module).await;
    let mut go = go_test(&operator, &served.site.cluster);
    // By default, its chart gives it no right to write Secrets.
    go.args(["./test/smoke", "-ginkgo.focus=ConfigMap.target"]);
    pass(go).await;
}
