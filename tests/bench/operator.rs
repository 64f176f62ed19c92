//! An operator that kubebuilder has scaffolded, as a plugin under `serve` and as its own program.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kubegraft_tests::{
    Cluster, Host, Kind, Metrics, eventually, eventually_within, json, kubegraft,
    operators::{MEMCACHED, Native, Operator, Served, copy},
    succeed,
};

use crate::{
    process::{cpu, cpu_once_quiet},
    report::percentile,
};

const OBJECTS: usize = 200;
const ROUNDS: usize = 3;
const MIB: f64 = (1 << 20) as f64;
const BUILDS_WITHIN: Duration = Duration::from_secs(900);
const REBUILD_TARGET: Duration = Duration::from_secs(90);

pub async fn run() -> Result<()> {
    let operator = Operator::memcached();
    let (module, program) = (operator.build(), operator.build_natively());
    let sizes = [program.metadata()?.len(), module.metadata()?.len()].map(|size| size as f64 / MIB);
    println!("on disk: native {:.0} MiB, plugin {:.0} MiB", sizes[0], sizes[1]);

    let cache = tempfile::tempdir()?;
    let load = || seconds(|| succeed(kubegraft().arg("inspect").arg(&module).env("KUBEGRAFT_CACHE_DIR", cache.path())));
    let (cold, warm) = (load(), percentile(&[(); ROUNDS].map(|()| load()), 50));
    let start = [(); ROUNDS].map(|()| seconds(|| succeed(std::process::Command::new(&program).arg("--help"))));
    println!("load: native {:.2} s, plugin {cold:.1} s cold and {warm:.2} s warm", percentile(&start, 50));

    {
        let (cluster, address) = (operator.cluster().await, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let flags = format!("--metrics-secure=false --metrics-bind-address={address} --zap-log-level=info");
        let native = Native::start(&operator, &program, &cluster, &flags).await;
        let scrape = async || eventually("its metrics", async || Metrics::scrape(&address.to_string()).await).await;
        work("native", &cluster, &native.process, scrape).await?;
    }
    {
        let served = Served::start(&operator, &module).await;
        work("plugin", &served.site.cluster, &served.host, async || served.host.metrics().await).await?;
    }
    rebuild(&operator.source).await
}

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Edits each object's Deployment, which wakes the controller and calls no webhook.
async fn work(name: &str, cluster: &Cluster, process: &Host, scrape: impl AsyncFn() -> Metrics) -> Result<()> {
    const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment");
    let keys = Vec::from_iter((0..OBJECTS).map(|number| format!("play/cache-{number}")));
    for key in &keys {
        let object = MEMCACHED.object(key, json!({"spec": {"size": 1}}));
        eventually("its webhooks", async || cluster.try_create(&object).await).await;
        cluster.wait_for(DEPLOYMENT, key, |_| true).await;
    }
    let reconciles = async || {
        let total = scrape().await.sum("controller_runtime_reconcile_total", &[("controller", "memcached")]);
        total.context("it has counted no reconcile")
    };
    let mut costs = Vec::new();
    for _ in 0..ROUNDS {
        cpu_once_quiet(process).await?;
        let before = (reconciles().await?, cpu(process)?);
        for key in &keys {
            cluster.patch(DEPLOYMENT, key, json!({"spec": {"replicas": 5}})).await;
            cluster.wait_for(DEPLOYMENT, key, |it| it["spec"]["replicas"] == 1).await;
        }
        let spent = cpu_once_quiet(process).await? - before.1;
        costs.push(spent.as_secs_f64() * 1e3 / (reconciles().await? - before.0));
    }
    let memory = process.memory()?;
    let (resident, anonymous) = (memory.resident / MIB, memory.anonymous / MIB);
    println!("{name}: {costs:.2?} ms of CPU for each reconcile, RSS {resident:.0} MiB, anonymous {anonymous:.0} MiB");
    Ok(())
}

/// From saving a one-line edit until `dev` has swapped the build in.
async fn rebuild(source: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let project = folder.path().join("memcached");
    copy(source, &project);
    let mut dev = kubegraft();
    dev.args(["dev", "--log-format=json"]).current_dir(&project);
    let dev = Host::from_command(dev);
    let wait = async |message: &str| {
        let find = async || dev.logs(&json!({"message": message})).pop().ok_or_else(|| dev.log_tail());
        eventually_within(BUILDS_WITHIN, message, find).await
    };
    wait("plugin started").await;
    let file = project.join("internal/controller/memcached_controller.go");
    // No cache has a build with these words.
    let edited =
        fs::read_to_string(&file)?.replacen("Starting reconciliation", &format!("Edit {}", fastrand::u64(..)), 1);
    let began = Instant::now();
    fs::write(file, edited)?;
    wait("plugin swapped").await;
    println!("dev swapped in a one-line edit after {:.0?}", began.elapsed());
    ensure!(began.elapsed() <= REBUILD_TARGET, "the target is {REBUILD_TARGET:?}");
    Ok(())
}
