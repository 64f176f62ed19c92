//! An operator that is written on controller-runtime, built as it is. Other people's are among the long suites.

use std::path::{Path, PathBuf};

use kubegraft_tests::{
    Cluster, Host, Installation, Kind, Ran, Site, Value, eventually, includes, json, kubegraft, manifests, output_for,
    project, run, succeed, temp_file, webhooks::Service, workspace,
};

const MAP: Kind = Kind::CONFIG_MAP;
const SAMPLER: &str = "tests/operators/sampler";

fn sampler() -> PathBuf {
    project(SAMPLER)
}

fn inspect(config: &Value) -> Result<String, String> {
    output_for(kubegraft().arg("inspect").arg(sampler()), "--config", config)
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

/// The sampler under `serve`, kept to one namespace.
struct Scene {
    site: Installation,
    service: Service,
    namespace: String,
}

impl Scene {
    /// Its webhooks intercept every namespace, so it has a cluster to itself.
    async fn new() -> Self {
        let cluster = Cluster::dedicated().await;
        let site = Installation::new(&cluster).await;
        Self { service: Service::new(&site).await, namespace: cluster.namespace("sampled").await, site }
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    fn config(&self, args: &[&str]) -> Value {
        let namespace = format!("--namespace={}", self.namespace);
        json!({"args": ([&namespace[..]].iter().chain(args).collect::<Vec<_>>())})
    }

    async fn apply(&self, config: &Value, flags: &[&str]) {
        let flags = [&["--path=sampler.wasm", "--namespace", &self.site.namespace], flags].concat();
        self.site.apply(self.service.with_port(manifests(sampler(), config, &flags))).await;
    }

    async fn start(&self, config: &Value, flags: &[&str]) -> Host {
        self.apply(config, flags).await;
        let host = Service::replica(&self.site).args([Path::new("--plugin-dir"), sampler().parent().unwrap()]).spawn();
        self.service.add(&host).await;
        self.site.wait_current("sampler").await;
        host
    }

    async fn sample(&self, name: &str, data: Value) -> kube::Result<Value> {
        let fields = json!({"metadata": {"labels": {"sample": "yes"}}, "data": data});
        self.site.cluster.try_create(&MAP.object(&self.key(name), fields)).await
    }

    /// Waits until a sample's Secret says this, and returns all that it says.
    async fn found(&self, name: &str, pattern: Value) -> Value {
        let says = |secret: &Value| includes(&secret["metadata"]["annotations"], &pattern);
        self.site.cluster.wait_for(Kind::SECRET, &self.key(name), says).await["metadata"]["annotations"].take()
    }

    async fn diff(&self, config: &Value) -> Ran {
        let (config, mut command) = (temp_file(config.to_string()), kubegraft());
        command.args(["diff", "--running=sampler", "--host-namespace", &self.site.namespace]).arg(sampler());
        run(command.arg("--config").arg(&config).env("KUBECONFIG", self.site.cluster.kubeconfig())).await
    }
}

#[test]
fn the_build_changes_no_file_and_inspect_says_what_it_has_adapted() {
    let report = inspect(&json!({})).unwrap();
    assert_has(
        &report,
        &[
            "ConfigMap (v1) across the whole cluster, which its controller copier reconciles",
            "which its webhook validate-sampler-example-com may deny",
            "the Runnable from cmd/ticks.go:",
            "the command /sampler --greeting=hello",
            "the file /etc/sampler/settings",
        ],
    );
    let root = workspace::root().join(SAMPLER);
    let mut entries = Vec::from_iter(root.read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
    entries.sort();
    assert_eq!(entries, ["cmd", "config", "go.mod", "go.sum"]);
    assert!(!std::fs::read_to_string(root.join("go.mod")).unwrap().contains("kubegraft"));
}

#[test]
fn what_cannot_work_is_refused_with_its_source_line() {
    let line_of = |code: &str| {
        let source = std::fs::read_to_string(workspace::root().join(SAMPLER).join("cmd/main.go")).unwrap();
        format!("cmd/main.go:{}", source.lines().position(|line| line.contains(code)).unwrap() + 1)
    };
    let refusal = |args: Value| inspect(&json!({"args": args})).unwrap_err();
    assert_has(&refusal(json!(["--misuse=read"])), &["before it starts the manager", &line_of("read early")]);
    assert_has(&refusal(json!(["--misuse=listen"])), &["listens on a port", &line_of("ListenAndServe")]);
    assert_has(&refusal(json!(["--misuse=openapi"])), &["it asks for /openapi/v2", &line_of("OpenAPISchema")]);
    assert_has(&refusal(json!(["--greting=a"])), &["flag provided but not defined: -greting"]);
    let misplaced = run_in(Path::new("tests/conformance/go"), &["build", "--rbac=config"]);
    assert_has(&misplaced, &["are for a Go module that requires controller-runtime"]);
    assert_has(&run_in(Path::new(SAMPLER), &["build", "--main=config"]), &["no main package in ./config"]);
    assert_has(&run_in(Path::new(SAMPLER), &["build", "--crds=absent"]), &["cannot use --crds absent"]);
}

fn run_in(folder: &Path, args: &[&str]) -> String {
    kubegraft_tests::output_of(kubegraft().args(args).current_dir(workspace::root().join(folder))).unwrap_err()
}

#[tokio::test]
async fn it_behaves_as_an_operator_does_in_its_own_process() {
    let scene = Scene::new().await;
    let cluster = &scene.site.cluster;
    let mut config = scene.config(&["--greeting=$(WORD)", "--probe=route.openshift.io/v1", "--early=settings"]);
    cluster.create(MAP.object(&scene.key("settings"), json!({"data": {"word": "first"}}))).await;
    config["env"] = json!({"WORD": "hi"});
    let site = Site::serve(|_| Default::default()).await;
    config["network"] = json!([site.url()]);
    let host = scene.start(&config, &[]).await;
    cluster.wait_for(MAP, &scene.key("tick-2"), |_| true).await;

    let created = scene.sample("a", json!({"group": "g", "do": "count"})).await.unwrap();
    assert_eq!(created["metadata"]["labels"]["defaulted"], "true");
    let facts =
        json!({"greeting": "hi", "flavor": "plain", "settings": "built in", "zone": "05:30", "probed": "false"});
    scene.found("a", facts).await;
    scene.found("a", json!({"early": "first Forbidden", "may-watch": "true", "may-delete": "false"})).await;
    let first = scene.found("a", json!({"peers": "1", "ordinal": "1", "managed-by-sampler": "Update"})).await;
    cluster.wait_event(&scene.namespace, json!({"reason": "Adopted"})).await;
    let refusal = scene.sample("bad", json!({"do": "be refused"})).await.unwrap_err().to_string();
    assert_has(&refusal, &["data.do", "it asked for it"]);
    let refusal = scene.sample("reviewed", json!({"user": "nobody"})).await.unwrap_err().to_string();
    assert_has(&refusal, &["nobody may not read Secrets"]);

    // Only the container's name can make this request a bad one.
    let containers = json!({"spec": {"containers": [{"name": "a", "image": "a"}]}});
    cluster.create(Kind::new("v1", "Pod").object(&scene.key("log"), containers)).await;
    for (name, data, pattern) in [
        ("log", json!({"do": "read a log"}), json!({"log": "BadRequest"})),
        ("fetch", json!({"do": "fetch", "url": site.url()}), json!({"fetched": "200 OK"})),
        ("requeue", json!({"do": "requeue once"}), json!({"requeued": "true"})),
    ] {
        scene.sample(name, data).await.unwrap();
        scene.found(name, pattern).await;
    }

    // The predicate keeps this one out, and the index still has it.
    cluster.create(MAP.object(&scene.key("plain"), json!({"data": {"group": "g"}}))).await;
    scene.sample("b", json!({"group": "g", "do": "count"})).await.unwrap();
    scene.found("b", json!({"peers": "3", "ordinal": "2", "process": first["process"]})).await;
    cluster.patch(MAP, &scene.key("plain"), json!({"data": {"group": "other"}})).await;
    cluster.delete(Kind::SECRET, &scene.key("b")).await;
    scene.found("b", json!({"peers": "2"})).await;
    assert_eq!(cluster.try_get(Kind::SECRET, &scene.key("plain")).await, None);

    scene.sample("late", json!({"do": "account"})).await.unwrap();
    scene.found("late", json!({})).await;
    cluster.create(Kind::SERVICE_ACCOUNT.object(&scene.key("late"), json!({}))).await;
    cluster.wait_for(Kind::SERVICE_ACCOUNT, &scene.key("late"), |it| it["metadata"]["labels"]["seen"] == "true").await;

    let leftover = Kind::SECRET.object(&scene.key("leftover"), json!({"metadata": {"labels": {"of": "a"}}}));
    cluster.create(leftover).await;
    cluster.delete_and_wait(MAP, &scene.key("a")).await;
    assert_eq!(cluster.try_get(Kind::SECRET, &scene.key("leftover")).await, None);
    assert_eq!(host.logs(&json!({"level": "ERROR"})), Vec::<Value>::new());
    eventually("its own metric", async || {
        let adopted = host.metrics().await.sum("sampler_adopted_total", &[("plugin", "sampler"), ("group", "g")]);
        adopted.filter(|count| *count == 2.0).ok_or(format!("{adopted:?}"))
    })
    .await;

    for (action, error) in
        [("fail", "told to fail"), ("give up", "told to give up"), ("panic", "panic at cmd/copier.go:")]
    {
        let name = action.replace(' ', "-");
        scene.sample(&name, json!({"do": action})).await.unwrap();
        host.wait_error(&scene.key(&name), error).await;
        cluster.delete_and_wait(MAP, &scene.key(&name)).await;
    }
    assert_eq!(host.logs(&json!({"terminal": true})).len(), 1);
    assert_eq!(scene.found("b", json!({})).await["process"], first["process"]);

    // An exit is a restart, after which it goes over all objects again.
    scene.sample("exit", json!({"do": "exit"})).await.unwrap();
    host.wait_error(&scene.key("exit"), "trapped").await;
    cluster.delete_and_wait(MAP, &scene.key("exit")).await;
    let is_restarted = |secret: &Value| secret["metadata"]["annotations"]["process"] != first["process"];
    cluster.wait_for(Kind::SECRET, &scene.key("b"), is_restarted).await;
    host.wait_log_containing(json!({"level": "WARN"}), "message", "its instance was lost").await;
}

#[tokio::test]
async fn it_is_previewed_swapped_explained_and_replayed() {
    let scene = Scene::new().await;
    let cluster = &scene.site.cluster;
    let (old, new) =
        (scene.config(&["--greeting=old"]), scene.config(&["--greeting=new", "--probe=apps/v1", "--early=absent"]));
    let flags = ["--set=record=All", "--set=rollout.interval=1s"];
    let host = scene.start(&old, &flags).await;
    for name in ["a", "b", "c"] {
        scene.sample(name, json!({"group": name})).await.unwrap();
        scene.found(name, json!({"greeting": "old", "managed-by-sampler": "Update"})).await;
    }

    let same = scene.diff(&old).await;
    assert_eq!((same.code, same.stdout.as_str()), (0, ""), "{same:?}");
    let changed = scene.diff(&new).await;
    assert_eq!(changed.code, 1, "{changed:?}");
    assert_has(&changed.stdout, &["-    greeting: old", "+    greeting: new", "+    probed: \"true\""]);

    let lists = async || {
        let requests = scene.site.requests().await;
        requests
            .iter()
            .filter(|it| it.verb == "list" && it.resource == "secrets" && it.namespace == scene.namespace)
            .count()
    };
    let before = lists().await;
    scene.apply(&new, &flags).await;
    for name in ["a", "b", "c"] {
        scene.found(name, json!({"greeting": "new", "probed": "true", "early": " Forbidden"})).await;
    }
    scene.site.wait_rollout("sampler", json!({"phase": "Complete"})).await;
    // Slow start has given it every key before it took over.
    let log = host.logs(&json!({}));
    let [began, ended] =
        ["canary runs", "plugin swapped"].map(|it| log.iter().position(|line| line["message"] == it).unwrap());
    let is_sample = |line: &&Value| line["message"] == "reconciled" && line["controller"] == "copier";
    assert!(log[began..ended].iter().filter(is_sample).count() >= 3, "{}", host.log_tail());
    assert_eq!(lists().await, before);

    let trace = temp_file("");
    let why = succeed(scene.site.why(&scene.namespace, "configmap/a").arg("--save-trace").arg(&trace));
    assert_has(&why, &["controller copier", &format!("get Secret {}", scene.key("a"))]);
    let replayed = run(kubegraft().arg("replay").arg(&trace).arg("--plugin").arg(sampler())).await;
    assert_eq!(replayed.code, 0, "{replayed:?}");

    // A revision whose Runnable cannot work never takes over.
    for (misuse, refusal) in
        [("informer", "it watches configmaps at cmd/main.go:"), ("late-webhook", "at /late only after")]
    {
        scene.apply(&scene.config(&[&format!("--misuse={misuse}")]), &flags).await;
        let is_refused = |plugin: &Value| plugin["status"]["conditions"].to_string().contains(refusal);
        cluster.wait_for(Kind::PLUGIN, &scene.site.key("sampler"), is_refused).await;
        scene.site.wait_reason("sampler", "UpToDate", "StartFailed").await;
    }
    cluster.delete(Kind::SECRET, &scene.key("a")).await;
    scene.found("a", json!({"greeting": "new"})).await;
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_ends_only_once_the_native_program_has_stopped() {
    let scene = Scene::new().await;
    scene.sample("a", json!({})).await.unwrap();
    let _host = scene.start(&scene.config(&[]), &["--set=mode=DryRun"]).await;
    eventually("the dry run to reach the sample and the ticks", async || {
        let status = scene.site.status("sampler").await;
        if status["dryRun"]["wouldWrite"] == 4 { Ok(()) } else { Err(status) }
    })
    .await;
    assert_eq!(scene.site.cluster.list(Kind::SECRET, Some(&scene.namespace)).await, Vec::<Value>::new());
    assert_eq!(scene.site.cluster.try_get(MAP, &scene.key("tick-0")).await, None);

    // It stays a dry run for as long as its own program leads, in whichever namespace.
    let renewed = jiff::Timestamp::now().strftime("%FT%T.000000Z").to_string();
    let spec = json!({"holderIdentity": "native", "renewTime": renewed, "leaseDurationSeconds": 3600});
    scene.site.cluster.create(Kind::LEASE.object(&scene.key("sampler"), json!({"spec": spec}))).await;
    scene.apply(&scene.config(&[]), &[]).await;
    scene.site.wait_reason("sampler", "UpToDate", "LeaseHeld").await;
    assert_eq!(scene.site.cluster.list(Kind::SECRET, Some(&scene.namespace)).await, Vec::<Value>::new());
    scene.site.cluster.patch(Kind::LEASE, &scene.key("sampler"), json!({"spec": {"holderIdentity": ""}})).await;
    scene.found("a", json!({})).await;
}
