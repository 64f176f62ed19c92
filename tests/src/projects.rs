//! Builds the checkout's projects in other languages, as a user would.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use crate::{kubegraft, output_of, workspace};

type Build = Arc<OnceLock<Result<PathBuf, String>>>;

/// The component that `kubegraft build` makes of a folder such as `plugins/examples/reloader`. The
/// first call for each folder builds it, into `target/projects/`.
pub fn project(folder: &str) -> PathBuf {
    static BUILDS: Mutex<BTreeMap<String, Build>> = Mutex::new(BTreeMap::new());
    let build = BUILDS.lock().entry(folder.to_owned()).or_default().clone();
    let built = build.get_or_init(|| {
        let output = workspace::target_dir().join("projects").join(folder).with_extension("wasm");
        output_of(kubegraft().arg("build").arg(workspace::root().join(folder)).arg("--output").arg(&output))?;
        Ok(output)
    });
    built.clone().unwrap_or_else(|error| panic!("cannot build {folder}:\n{error}"))
}
