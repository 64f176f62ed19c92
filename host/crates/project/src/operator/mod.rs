//! Builds an operator that is written on controller-runtime, and changes none of its files.
//!
//! `packages` finds its Go code, and `overlay` lays the adapter over that. The other modules read its `documents`, which
//! are the YAML that would deploy it, for what a plugin declares.

mod deployment;
mod documents;
mod overlay;
mod packages;
mod rbac;
mod webhooks;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use clap::Args;
use kubegraft_api::interface::Process;
use serde_json::{Value, json};

use self::{deployment::Deployment, documents::Documents, packages::Packages};
use crate::build::{BuildEnv, go, prerequisite::GO_FOR_OPERATORS};

const CONTROLLER_RUNTIME: &str = "sigs.k8s.io/controller-runtime";
const SDK: &str = "kubegraft.io/kubegraft";
const HEADING: &str = "An operator on controller-runtime";

/// Where an operator keeps its parts, if not where kubebuilder puts them.
#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// Its main package [default: the one in . or ./cmd that makes a manager]
    #[arg(long, value_name = "PACKAGE", help_heading = HEADING)]
    main: Option<String>,
    /// Its roles and its Deployment: a YAML file, a folder, a kustomization or a Helm chart [default: config/default]
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    rbac: Vec<PathBuf>,
    /// Its CRDs, in any of those forms [default: those in config/default, or else beside the roles]
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    crds: Vec<PathBuf>,
    /// Its webhook configurations [default: likewise]
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    webhooks: Vec<PathBuf>,
    /// The namespace for which a Helm chart is rendered [default: default]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    chart_namespace: Option<String>,
    /// Flags for Go's linker, such as '-X main.version=1.2.0'
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = HEADING)]
    ldflags: Option<String>,
    /// Go's build tags, separated by commas
    #[arg(long, value_name = "TAGS", value_delimiter = ',', help_heading = HEADING)]
    tags: Vec<String>,
}

/// A plugin that uses the SDK may still require controller-runtime, for another project's types.
pub(super) fn is_operator(dir: &Path) -> bool {
    let go_mod = fs::read_to_string(dir.join("go.mod")).unwrap_or_default();
    let mentions = |module| go_mod.split_whitespace().any(|word| word == module);
    mentions(CONTROLLER_RUNTIME) && !mentions(SDK)
}

pub(super) async fn compile(build_env: &BuildEnv<'_>, layout: &Layout) -> Result<Vec<u8>> {
    GO_FOR_OPERATORS.check(build_env.project).await?;
    let packages = Packages::list(build_env, layout).await?;
    let name = name_of(build_env.project, &packages.module.path);
    let documents = Documents::load(build_env, layout, &name).await?;
    let project = describe(build_env.project, &name, layout, &packages, &documents)?;
    let mut go = overlay::go_with_overlay(build_env, &packages, &project).await?;

    let client_go = packages.minor_version_of("k8s.io/client-go").unwrap_or(u32::MAX);
    let tags = [33, 36].iter().filter(|minor| client_go < **minor).map(|minor| format!("before_client_go_{minor}"));
    go.arg(format!("-tags={}", Vec::from_iter(tags.chain(layout.tags.clone())).join(",")));
    // Go prints its own backtraces, so the function names would only be loaded and compiled in vain.
    go.arg(format!("-ldflags=-checklinkname=0 -s -w {}", layout.ldflags.as_deref().unwrap_or_default()));
    go::build(build_env, go, &packages.main).await
}

/// Returns what the adapter's `project` holds.
fn describe(dir: &Path, name: &str, layout: &Layout, packages: &Packages, documents: &Documents) -> Result<Value> {
    let version = packages.version_of(CONTROLLER_RUNTIME).unwrap_or("of its own");
    let mut notes = vec![
        format!("it was built from {} with controller-runtime {version}", packages.main),
        "its controllers take turns in one instance, which a swap or a crash starts afresh".to_owned(),
        "`diff` and `replay` start an instance afresh for each key, so they show what it would do after a restart"
            .to_owned(),
        "leader election, probes and the webhooks' certificate are the host's".to_owned(),
    ];
    let has = |file: &&str, text: &str| fs::read_to_string(dir.join(file)).is_ok_and(|it| it.contains(text));
    for (flag, text, is_given) in
        [("ldflags", "-X ", layout.ldflags.is_some()), ("tags", "-tags", !layout.tags.is_empty())]
    {
        let file = ["Dockerfile", "Makefile"].iter().find(|file| !is_given && has(file, text));
        notes.extend(
            file.map(|file| format!("its {file} passes {} to Go, and it was built with no --{flag}", text.trim())),
        );
    }
    if documents.crds.is_empty() {
        notes.push("the build found no CRD; if it has any, build it with --crds".to_owned());
    }
    let deployment = Deployment::find(&documents.rbac)?;
    let command = deployment::default_command(dir, &packages.main);
    let (process, secret_variables) = deployment.process(name, &command, &mut notes);
    let mut rules = rbac::rules(&documents.rbac, &deployment, &mut notes);
    if packages.has(overlay::CERT_CONTROLLER) {
        rules.retain(|rule| rule["apiGroups"] != json!(["admissionregistration.k8s.io"]));
        notes.push(
            "cert-controller does not run, and its right to change webhook configurations is left out".to_owned(),
        );
    }
    let mut crds = documents.crds.clone();
    let conversions = Vec::from_iter(crds.iter_mut().filter_map(webhooks::take_conversion));
    let left_out = BTreeSet::from_iter(documents.unused_kinds());
    if !left_out.is_empty() {
        notes.push(format!("its YAML has objects that are not part of it: {}", Vec::from_iter(left_out).join(", ")));
    }
    let info = json!({
        "name": name,
        "version": version_of(dir),
        "description": format!("The operator {}", packages.module.path),
        "configSchema": config_schema(&secret_variables),
        "crds": crds,
        "process": process,
    });
    let (kinds, webhooks) = (Vec::from_iter(crds.iter().flat_map(kinds_of)), webhooks::admission(&documents.webhooks)?);
    ensure!(!rules.is_empty(), "its YAML grants it nothing; pass --rbac with the roles that its account is bound to");
    Ok(
        json!({"info": info, "rules": rules, "webhooks": webhooks, "conversions": conversions, "kinds": kinds, "notes": notes}),
    )
}

/// `secret_variables` are those that the Deployment takes from a Secret.
fn config_schema(secret_variables: &[String]) -> Value {
    let mut properties = Process::config_properties();
    let origins = "The origins that it sends HTTP requests to, such as https://api.example.com.";
    let manager = "The field manager of its writes, unless they name one. Default: the name of its program.";
    properties.insert("network".into(), json!({"description": origins, "type": "array", "items": {"type": "string"}}));
    properties.insert("fieldManager".into(), json!({"description": manager, "type": "string"}));
    let mut schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
    if !secret_variables.is_empty() {
        schema["required"] = json!(["env"]);
        schema["properties"]["env"]["required"] = json!(secret_variables);
        let names = secret_variables.join(", ");
        schema["properties"]["env"]["description"] =
            format!("Environment variables, which must include {names}.").into();
    }
    schema
}

fn kinds_of(crd: &Value) -> impl Iterator<Item = Value> {
    let spec = &crd["spec"];
    items(&spec["versions"]).filter(|version| version["served"] == true).map(|version| {
        json!({
            "apiVersion": format!("{}/{}", text(&spec["group"]), text(&version["name"])),
            "kind": spec["names"]["kind"],
            "plural": spec["names"]["plural"],
            "namespaced": spec["scope"] == "Namespaced",
        })
    })
}

/// kubebuilder's PROJECT file names the project. Otherwise the module's path does, without a major version.
fn name_of(dir: &Path, module: &str) -> String {
    let project = fs::read_to_string(dir.join("PROJECT")).unwrap_or_default();
    let is_version = |part: &&str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    let named = project.lines().find_map(|line| line.strip_prefix("projectName:"));
    label(named.or(module.rsplit('/').find(|part| !is_version(part))).unwrap_or("operator"))
}

/// Makes a DNS label of a name.
fn label(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{:.60}", Vec::from_iter(words).join("-").to_ascii_lowercase()).trim_end_matches('-').to_owned()
}

fn version_of(dir: &Path) -> String {
    let described = Command::new("git").args(["describe", "--tags", "--dirty"]).current_dir(dir).output();
    let version = described.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned()).unwrap_or_default();
    if version.is_empty() { "unversioned".to_owned() } else { version }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name_in(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_is_named_as_kubebuilder_or_its_module_names_it() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(name_of(dir.path(), "example.com/Team/My_Operator/v2"), "my-operator");
        fs::write(dir.path().join("PROJECT"), "domain: a\r\nprojectName: \"guest.book\"\r\n").unwrap();
        assert_eq!(name_of(dir.path(), "example.com/a"), "guest-book");
    }

    #[test]
    fn a_module_that_uses_the_sdk_is_no_operator() {
        let dir = tempfile::tempdir().unwrap();
        let is = |requires: &str| {
            fs::write(dir.path().join("go.mod"), format!("module a\nrequire (\n{requires}\n)")).unwrap();
            is_operator(dir.path())
        };
        assert!(is("sigs.k8s.io/controller-runtime v0.22.0"));
        assert!(!is("sigs.k8s.io/controller-runtime/tools/setup-envtest v0.22.0"));
        assert!(!is("sigs.k8s.io/controller-runtime v0.22.0\nkubegraft.io/kubegraft v0.0.0"));
    }
}
