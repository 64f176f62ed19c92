//! Gets an operator's source, and builds it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use parking_lot::Mutex;

use super::Operator;
use crate::{Value, kubegraft, succeed, temp_file, workspace};

const KUBEBUILDER: &str = "sigs.k8s.io/kubebuilder/v4@v4.16.0";

fn folder() -> PathBuf {
    let folder = workspace::target_dir().join("operators");
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Makes a writable copy of a folder.
pub fn copy(from: &Path, to: &Path) {
    succeed(Command::new("cp").arg("-R").arg(from.join(".")).arg(to));
    succeed(Command::new("chmod").args(["-R", "u+w"]).arg(to));
}

/// Copies a module out of Go's cache, as a checkout would have it.
pub fn download(module: &str) -> PathBuf {
    let found = succeed(Command::new("go").args(["mod", "download", "-json", module]).current_dir("/"));
    let found: Value = found.parse().unwrap();
    let checkout = tempfile::tempdir_in(folder()).unwrap();
    copy(found["Dir"].as_str().unwrap().as_ref(), checkout.path());
    // Another test may have got there first, with the same files.
    let place = folder().join(module.rsplit('/').next().unwrap());
    let _ = fs::rename(checkout.path(), &place);
    place
}

/// Has kubebuilder write an operator that runs a Deployment, and fills in a default, a validation and an index.
pub(super) fn scaffold() -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let (tools, project) = (workspace::target_dir().join("go-tools"), folder().join("memcached"));
    let done = project.join(".scaffolded");
    if done.exists() {
        return project;
    }
    let _ = fs::remove_dir_all(&project);
    fs::create_dir(&project).unwrap();
    succeed(Command::new("go").args(["install", KUBEBUILDER]).env("GOBIN", &tools));
    let kind = "--group=cache --version=v1alpha1 --kind=Memcached --make=false";
    for args in [
        "init --domain=example.com --repo=example.com/memcached".to_owned(),
        format!("create api {kind} --plugins=deploy-image/v1-alpha --image=memcached:1.6 --manifests=false"),
        format!("create webhook {kind} --defaulting --programmatic-validation"),
    ] {
        succeed(Command::new(tools.join("kubebuilder")).args(args.split(' ')).current_dir(&project));
    }
    let fill_in = |file: &str, after: &str, code: &str| {
        let source = fs::read_to_string(project.join(file)).unwrap();
        assert!(source.contains(after), "{after:?} is not in {file}");
        fs::write(project.join(file), source.replacen(after, &format!("{after}\n{code}"), 1)).unwrap();
    };
    let webhook = "internal/webhook/v1alpha1/memcached_webhook.go";
    fill_in(webhook, "\"context\"", "\"errors\"");
    fill_in(
        webhook,
        "// TODO(user): fill in your defaulting logic.",
        "obj.Labels = map[string]string{\"defaulted\": \"yes\"}",
    );
    let refusal = "if obj.Name == \"bad\" { return nil, errors.New(\"that name is bad\") }";
    fill_in(webhook, "// TODO(user): fill in your validation logic upon object creation.", refusal);
    let controller = "internal/controller/memcached_controller.go";
    let index = r#"if err := mgr.GetFieldIndexer().IndexField(context.Background(), &appsv1.Deployment{}, "name",
        func(it client.Object) []string { return []string{it.GetName()} }); err != nil { return err }"#;
    fill_in(controller, "SetupWithManager(mgr ctrl.Manager) error {", index);
    let lookup = r#"if err := r.List(ctx, &appsv1.DeploymentList{}, client.MatchingFields{"name": req.Name}); err != nil {
        return ctrl.Result{}, err }"#;
    fill_in(controller, "req ctrl.Request) (ctrl.Result, error) {", lookup);
    succeed(Command::new("make").args(["generate", "manifests"]).current_dir(&project));
    fs::write(done, "").unwrap();
    project
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let of_entry = |path: PathBuf| {
        if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap_or_default())].into() }
    };
    folder.read_dir().unwrap().flat_map(|entry| of_entry(entry.unwrap().path())).collect()
}

impl Operator {
    /// Returns its module. Only an operator that is not laid out as kubebuilder would have it gets a flag.
    pub fn build(&self) -> PathBuf {
        self.build_with(&[])
    }

    /// The same with further flags.
    pub fn build_with(&self, flags: &[&str]) -> PathBuf {
        let (before, config) = (contents(&self.source), temp_file(self.config.to_string()));
        let module = folder().join(format!("{}.wasm", self.source.file_name().unwrap().display()));
        let mut build = kubegraft();
        build
            .arg("build")
            .arg("--output")
            .arg(&module)
            .arg("--config")
            .arg(&config)
            .args(flags)
            .current_dir(&self.source);
        succeed(build.args((self.yaml != "config/default").then(|| format!("--rbac={}", self.yaml))));
        assert!(contents(&self.source) == before, "the build has changed {}", self.source.display());
        module
    }

    /// Returns its program.
    pub fn build_natively(&self) -> PathBuf {
        let program = folder().join("native").join(self.source.file_name().unwrap()).join(self.program);
        let mut go = Command::new("go");
        succeed(go.args(["build", "-buildvcs=false", "-o"]).arg(&program).arg(self.main).current_dir(&self.source));
        program
    }
}
