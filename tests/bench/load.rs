//! Each bundled plugin's size, and how long `kubegraft inspect` takes to load it.

use std::{path::Path, time::Instant};

use anyhow::{Result, ensure};
use kubegraft_tests::{component, kubegraft};

use crate::{report::percentile, widgets::ROUNDS};

const PLUGINS: [&str; 5] = ["widget", "catapult", "inmemory-cluster", "kubeflex-vcluster", "virtualcluster"];

pub fn run() -> Result<()> {
    println!("| Plugin | Module | Cold load | Warm load |\n|---|---|---|---|");
    for plugin in PLUGINS {
        let (module, mut cold, mut warm) = (component(plugin), Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let cache = tempfile::tempdir()?;
            cold.push(load(&module, cache.path())?);
            warm.push(load(&module, cache.path())?);
        }
        let [cold, warm] = [cold, warm].map(|rounds| percentile(&rounds, 50) * 1e3);
        println!("| {plugin} | {} KB | {cold:.0} ms | {warm:.0} ms |", module.metadata()?.len() / 1000);
    }
    Ok(())
}

/// In seconds. One that needs a config fails, but only once it has been loaded and has said its digest.
fn load(module: &Path, cache: &Path) -> Result<f64> {
    let began = Instant::now();
    let output = kubegraft().arg("inspect").arg(module).env("KUBEGRAFT_CACHE_DIR", cache).output()?;
    ensure!(String::from_utf8_lossy(&output.stdout).contains("sha256:"), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(began.elapsed().as_secs_f64())
}
