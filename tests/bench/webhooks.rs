//! The Gadget's webhooks under `serve`, beside the same logic in controller-runtime's webhook server.
//!
//! The client stands where the API server would, on a TLS connection that it keeps. So a request's time is what the
//! webhook adds, without the API server's own, which is ten times that and varies more.

use std::{fs, net::SocketAddr, process::Command, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use kubegraft_tests::{
    Cluster, Host, Installation, Kind, Value, component, decoded, eventually, json, manifests,
    webhooks::{GADGET, GADGET_CRD, MUTATING, Service, VALIDATING, WebhookClient, admission_review},
};
use tokio::time::{Instant, sleep};

use crate::{
    process::cpu,
    report::{Measure, Report, Target, Unit, percentile},
    widgets::{Contender, build_go_baseline},
};

const ROUNDS: usize = 5;
const REQUESTS: usize = 3000;
const WARM_UP: usize = 200;
/// A real webhook is not called back to back, and finds the CPU's caches cold.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(1);
const LEVEL: &[Target] = &[Target::Times(1.0, Contender::ControllerRuntime)];
const P50: Measure = Measure { name: "p50", unit: Unit::Microseconds, targets: LEVEL };
const P99: Measure = Measure { name: "p99", unit: Unit::Microseconds, targets: LEVEL };
const CPU: Measure = Measure { name: "CPU", unit: Unit::Microseconds, targets: LEVEL };

type IsRight = fn(&Value) -> bool;

struct Server {
    contender: Contender,
    process: Host,
    address: SocketAddr,
    name: String,
    ca: String,
    /// Those that default, validate and convert.
    paths: [String; 3],
}

pub async fn run(report: &mut Report) -> Result<()> {
    let baseline = build_go_baseline("gadget", "./gadget");
    let cluster = Cluster::unaudited().await?;
    let (ours, _service) = kubegraft(&cluster).await;
    let files = tempfile::tempdir()?;
    let theirs = controller_runtime(&cluster, Command::new(baseline), files.path()).await?;

    // The objects are as the API server sends them, with their `managedFields`.
    cluster.create(GADGET.object("default/parent", json!({"spec": {"host": "parent.example"}}))).await;
    let spec = json!({"host": "child.example", "parent": "parent", "note": "A Gadget of ordinary size."});
    let metadata = json!({"labels": {"app": "shop", "tier": "web"}});
    let stored = cluster.create(GADGET.object("default/child", json!({"metadata": metadata, "spec": spec}))).await;
    let mut bare = stored.clone();
    bare["spec"] = spec;
    let request = json!({"uid": "1", "desiredAPIVersion": "example.kubegraft.io/v1", "objects": [stored]});
    let conversion = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
    let works: [(&str, Value, IsRight); 3] = [
        ("Default two fields", admission_review(&bare, "gadgets"), |it| it["patch"].is_string()),
        ("Validate, with a cached read", admission_review(&stored, "gadgets"), |it| it["allowed"] == true),
        ("Convert one object", conversion, |it| it["convertedObjects"][0]["spec"]["endpoint"] == "child.example:8080"),
    ];

    for _ in 0..ROUNDS {
        for (position, (work, review, is_right)) in works.iter().enumerate() {
            for server in [&ours, &theirs] {
                let mut client = WebhookClient::connect(server.address, &server.name, &server.ca, None).await?;
                let (path, body) = (format!("{}?timeout=10s", server.paths[position]), Bytes::from(review.to_string()));
                let mut post = async |count| {
                    let mut latencies = Vec::new();
                    for _ in 0..count {
                        sleep(BETWEEN_REQUESTS).await;
                        let began = Instant::now();
                        let reply = client.post(&path, body.clone()).await?;
                        latencies.push(began.elapsed().as_secs_f64());
                        ensure!(is_right(&reply.json()["response"]), "{} answered {reply:?}", server.contender);
                    }
                    Ok(latencies)
                };
                post(WARM_UP).await?;
                let before = cpu(&server.process)?;
                let latencies = post(REQUESTS).await?;
                let each = (cpu(&server.process)? - before).as_secs_f64() / REQUESTS as f64;
                let values = [(P50, percentile(&latencies, 50)), (P99, percentile(&latencies, 99)), (CPU, each)];
                report.record(work, server.contender, &values);
            }
        }
    }
    Ok(())
}

async fn kubegraft(cluster: &Cluster) -> (Server, Service) {
    let site = Installation::new(cluster).await;
    let service = Service::new(&site).await;
    site.apply(service.with_port(manifests(component("gadget"), &json!({}), &["--namespace", &site.namespace]))).await;
    let process = Service::replica(&site).args(["--log-level=info", "--leader-elect"]).spawn();
    service.add(&process).await;
    site.wait_current("gadget").await;

    let name = format!("kubegraft.{}.gadget", site.namespace);
    let configs = [
        cluster.get(MUTATING, &name).await["webhooks"][0]["clientConfig"].take(),
        cluster.get(VALIDATING, &name).await["webhooks"][0]["clientConfig"].take(),
        cluster.get(Kind::CRD, GADGET_CRD).await["spec"]["conversion"]["webhook"]["clientConfig"].take(),
    ];
    let server = Server {
        contender: Contender::Kubegraft,
        address: Service::address_of(&process).await,
        process,
        name: format!("kubegraft-webhooks.{}.svc", site.namespace),
        ca: decoded(&configs[0]["caBundle"]),
        paths: configs.map(|config| config["service"]["path"].as_str().unwrap_or_default().to_owned()),
    };
    (server, service)
}

async fn controller_runtime(cluster: &Cluster, mut command: Command, dir: &std::path::Path) -> Result<Server> {
    let name = "localhost".to_owned();
    let made = rcgen::generate_simple_self_signed([name.clone()])?;
    fs::write(dir.join("tls.crt"), made.cert.pem())?;
    fs::write(dir.join("tls.key"), made.signing_key.serialize_pem())?;
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    command.arg("--kubeconfig").arg(cluster.add_admin("baseline")).arg("--webhook-cert-path").arg(dir);
    command.arg(format!("--webhook-port={}", address.port())).env("NO_PROXY", "127.0.0.1");
    let (process, ca) = (Host::from_command(command), made.cert.pem());
    eventually("controller-runtime to listen", async || WebhookClient::connect(address, &name, &ca, None).await).await;
    let paths = ["/mutate-example-kubegraft-io-v2-gadget", "/validate-example-kubegraft-io-v2-gadget", "/convert"];
    Ok(Server { contender: Contender::ControllerRuntime, process, address, name, ca, paths: paths.map(str::to_owned) })
}
