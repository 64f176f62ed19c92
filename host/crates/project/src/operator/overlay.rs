//! Writes the file that has `go build` see the adapter in the project, and hooks for it in a few libraries.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{SDK, packages::Packages};
use crate::{
    build::{BuildEnv, go::for_sandbox},
    scaffold::TEMPLATES,
};

pub(super) const CERT_CONTROLLER: &str = "github.com/open-policy-agent/cert-controller/pkg/rotator";
/// These two folders exist only in the overlay.
const ADAPTER_FOLDER: &str = "kubegraft_sdk";
const MODULES_FOLDER: &str = "kubegraft_modules";

/// What makes room for a file of `plugins/sdk/controller-runtime/_patches`.
enum Room {
    /// This function becomes `unadapted` and its name, so that the file can define it anew.
    Rename(&'static str),
    /// The file takes the place of this one.
    File(&'static str),
    /// The file is added if nothing defines this function for the sandbox.
    Missing(&'static str),
    /// The file is the whole package.
    All,
}

/// Each is a package, the file that is added to it, and how.
const PATCHES: [(&str, &str, Room); 10] = [
    ("sigs.k8s.io/controller-runtime/pkg/manager", "manager.go", Room::Rename("New")),
    ("sigs.k8s.io/controller-runtime/pkg/cache", "cache.go", Room::Rename("newCache")),
    ("sigs.k8s.io/controller-runtime/pkg/client/apiutil", "apiutil.go", Room::Rename("NewDynamicRESTMapper")),
    ("sigs.k8s.io/controller-runtime/pkg/log", "log.go", Room::Rename("SetLogger")),
    ("sigs.k8s.io/controller-runtime/pkg/certwatcher", "certwatcher.go", Room::Rename("New")),
    ("sigs.k8s.io/controller-runtime/pkg/metrics/filters", "filters.go", Room::All),
    (CERT_CONTROLLER, "rotator.go", Room::Rename("AddRotator")),
    ("github.com/sirupsen/logrus", "logrus.go", Room::File("terminal_check_notappengine.go")),
    ("github.com/hashicorp/go-sockaddr", "sockaddr.go", Room::Missing("NewRouteInfo")),
    ("github.com/moby/term", "term.go", Room::All),
];

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
struct GoEnv {
    gomodcache: PathBuf,
    goroot: PathBuf,
    gowork: String,
}

struct Overlay<'a> {
    build_env: &'a BuildEnv<'a>,
    /// An empty path stands for a file that is taken away.
    replace: BTreeMap<PathBuf, PathBuf>,
}

impl Overlay<'_> {
    /// Returns the real file.
    fn add(&mut self, path: PathBuf, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let name = path.file_name().unwrap_or_default().display();
        let real = self.build_env.scratch(&format!("{:x}-{name}", kubegraft_api::model::fingerprint(&path)));
        fs::write(&real, contents).with_context(|| format!("cannot write {}", real.display()))?;
        self.replace.insert(path, real.clone());
        Ok(real)
    }
}

fn embedded(path: &str) -> &'static str {
    let path = format!("controller-runtime/sdk/_patches/{path}");
    TEMPLATES.iter().find(|(name, _)| *name == path).expect("each patch is embedded").1
}

/// Returns a `go build` that sees the overlay.
pub(super) async fn go_with_overlay(build_env: &BuildEnv<'_>, packages: &Packages, project: &Value) -> Result<Command> {
    let mut go = Command::new("go");
    go.args(["env", "-json", "GOMODCACHE", "GOROOT", "GOWORK"]);
    let env: GoEnv = serde_json::from_slice(&build_env.output("go env", go).await?)?;
    let mut overlay = Overlay { build_env, replace: BTreeMap::new() };
    add_adapter(&mut overlay, packages, project)?;
    patch_libraries(&mut overlay, packages, &env).await?;
    // A toolchain that Go has fetched is in the module cache, so it takes an overlay only under another name.
    let goroot = build_env.scratch("goroot");
    std::os::unix::fs::symlink(&env.goroot, &goroot)?;
    overlay.add(goroot.join("src/net/http/roundtrip.go"), embedded("http.go"))?;

    let path = build_env.scratch("overlay.json");
    fs::write(&path, json!({"Replace": overlay.replace}).to_string())?;
    let mut go = for_sandbox(Command::new(env.goroot.join("bin/go")));
    go.env("GOROOT", goroot).env("GOTOOLCHAIN", "local").arg("build").arg("-overlay").arg(path);
    Ok(go)
}

/// As packages of the project's own module, they need no change to its requirements, its workspace or its vendor folder.
fn add_adapter(overlay: &mut Overlay, packages: &Packages, project: &Value) -> Result<()> {
    let root = packages.module.dir.join(ADAPTER_FOLDER);
    let moved =
        |source: &str| source.replace(&format!("\"{SDK}/"), &format!("\"{}/{ADAPTER_FOLDER}/", packages.module.path));
    for (path, source) in TEMPLATES.iter().filter(|(path, _)| path.ends_with(".go") && !path.contains("/_patches/")) {
        let of_adapter = path.strip_prefix("controller-runtime/sdk/").map(|it| root.join("controllerruntime").join(it));
        if let Some(path) = of_adapter.or(path.strip_prefix("go/sdk/").map(|it| root.join(it))) {
            overlay.add(path, moved(source))?;
        }
    }
    // Go's assembler cannot run in a folder that does not exist.
    let trap = root.join("internal/wasm/crash_wasip1.go");
    let source = fs::read_to_string(&overlay.replace[&trap])?.replace("func trap()", "func trap() { os.Exit(2) }");
    overlay.add(trap, source.replacen("import (", "import (\n\t\"os\"", 1))?;

    let main = &packages.get(&packages.main).context("`go list` has left out the main package")?.dir;
    overlay.add(main.join("zz_kubegraft.go"), moved(embedded("main.go")))?;
    overlay.add(main.join("zz_kubegraft.json"), project.to_string()).map(drop)
}

async fn patch_libraries(overlay: &mut Overlay<'_>, packages: &Packages, env: &GoEnv) -> Result<()> {
    let (tool, requirements) = match env.gowork.as_str() {
        "" | "off" => ("mod", packages.module.dir.join("go.mod")),
        workspace => ("work", workspace.into()),
    };
    let base = requirements.parent().expect("it is a file's path");

    // Go takes no overlay for its module cache, so such a module is replaced with a folder that mirrors it.
    let patched =
        Vec::from_iter(PATCHES.iter().filter_map(|(path, file, room)| Some((packages.get(path)?, file, room))));
    let cached = patched.iter().filter(|(package, ..)| package.dir.starts_with(&env.gomodcache));
    let mirrored = BTreeSet::from_iter(cached.map(|(package, ..)| &package.module.path));
    let place_of = |import_path: &str| base.join(MODULES_FOLDER).join(import_path);
    for package in packages.all.iter().filter(|package| mirrored.contains(&package.module.path)) {
        let files = package.go_files.iter().chain(&package.embed_files);
        overlay.replace.extend(files.map(|file| (place_of(&package.import_path).join(file), package.dir.join(file))));
        overlay.replace.insert(place_of(&package.module.path).join("go.mod"), package.module.go_mod.clone());
    }
    if !mirrored.is_empty() {
        let mut go = Command::new("go");
        go.args([tool, "edit"]).args(mirrored.iter().map(|path| format!("-replace={path}=./{MODULES_FOLDER}/{path}")));
        go.arg("-print").arg(&requirements);
        let edited = overlay.build_env.output("go mod edit", go).await?;
        overlay.add(requirements.clone(), edited)?;
    }

    for (package, file, room) in patched {
        let is_mirrored = mirrored.contains(&package.module.path);
        let dir = if is_mirrored { place_of(&package.import_path) } else { package.dir.clone() };
        match room {
            Room::All => overlay.replace.extend(package.go_files.iter().map(|file| (dir.join(file), PathBuf::new()))),
            Room::File(file) if package.go_files.iter().any(|it| it == file) => {
                overlay.replace.insert(dir.join(file), PathBuf::new());
            }
            Room::Missing(function) if rename(&package.dir, &package.go_files, function).is_none() => {}
            Room::File(_) | Room::Missing(_) => continue,
            Room::Rename(function) => {
                let (file, source) = rename(&package.dir, &package.go_files, function).with_context(|| {
                    let (path, version) = (&package.import_path, &package.module.version);
                    format!("{path} {version} has no function {function}, so this kubegraft cannot adapt it; upgrade kubegraft")
                })?;
                overlay.add(dir.join(file), source)?;
            }
        }
        overlay.add(dir.join("zz_kubegraft.go"), embedded(file))?;
    }
    Ok(())
}

/// Returns the file that defines a function, and its source with that function renamed.
fn rename<'a>(dir: &Path, files: &'a [String], function: &str) -> Option<(&'a str, String)> {
    let definition = format!("\nfunc {function}(");
    let renamed = format!("\nfunc unadapted{}{}(", function[..1].to_uppercase(), &function[1..]);
    files.iter().find_map(|file| {
        let source = fs::read_to_string(dir.join(file)).ok().filter(|source| source.contains(&definition))?;
        Some((file.as_str(), source.replacen(&definition, &renamed, 1)))
    })
}
