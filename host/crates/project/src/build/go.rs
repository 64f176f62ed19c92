//! Builds Go as a WASI library with the stock toolchain, and then adds the WIT world, which Go cannot embed.

use std::process::Command;

use anyhow::{Context, Result};
use wasmparser::{Parser, Payload};
use wit_component::StringEncoding;
use wit_parser::Resolve;

use super::{BuildEnv, prerequisite::GO, read};

const CONTROLLER_WIT: &str = include_str!("../../wit/controller.wit");
const LISTENER_WIT: &str = include_str!("../../wit/listener/listener.wit");
const OUTBOUND_WIT: &str = include_str!("../outbound.wit");

const PACKAGE: &str = "kubegraft:controller";
/// That of `CONTROLLER_WIT`.
const VERSION: &str = "1.1.0";

pub(super) async fn compile(build_env: &BuildEnv<'_>) -> Result<Vec<u8>> {
    GO.check(build_env.project).await?;
    let mut go = go();
    go.arg("build");
    build(build_env, go, ".").await
}

/// The `go` command, for the sandbox's platform.
pub(crate) fn go() -> Command {
    for_sandbox(Command::new("go"))
}

pub(crate) fn for_sandbox(mut go: Command) -> Command {
    go.envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("CGO_ENABLED", "0")]);
    go
}

/// `go` is a `go build`, with any flags of the caller's.
pub(crate) async fn build(build_env: &BuildEnv<'_>, mut go: Command, package: &str) -> Result<Vec<u8>> {
    let output = build_env.scratch("module.wasm");
    // Without paths and commits in it, the same source gives the same digest.
    go.args(["-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-o"]).arg(&output).arg(package);
    build_env.run("go build", go).await?;

    let mut module = read(&output)?;
    embed_world(&mut module)?;
    kubegraft_devtools::componentize(&module).context("cannot make a component")
}

/// The world has every import, of which the encoder keeps those in use, and the exports that the module has.
fn embed_world(module: &mut Vec<u8>) -> Result<()> {
    let exported = exported_interfaces(module)?;
    let reconciler = format!("{PACKAGE}/reconciler@");
    let version = exported.iter().find_map(|name| name.strip_prefix(&reconciler));
    let version = version.context("the program is no plugin; import the kubegraft SDK in package main")?;
    let optional = ["lifecycle", "router", "webhooks"].map(|name| format!("{PACKAGE}/{name}@{version}"));
    let optional = optional.into_iter().chain(["kubegraft:listener/handler@1.0.0".to_owned()]);
    let exports: String =
        optional.filter(|name| exported.contains(name)).map(|name| format!("export {name};")).collect();
    let world = format!(
        "package kubegraft:build;
         world plugin {{
             include {PACKAGE}/controller@{version};
             include kubegraft:outbound/http;
             import {PACKAGE}/manager@{version};
             import kubegraft:listener/listeners@1.0.0;
             {exports}
         }}"
    );

    let mut resolve = Resolve::default();
    // A project has its own copy of the SDK, which may be for an earlier version. Versions only add to the interface.
    let controller = CONTROLLER_WIT.replace(&format!("{PACKAGE}@{VERSION}"), &format!("{PACKAGE}@{version}"));
    resolve.push_str("controller.wit", &controller)?;
    resolve.push_str("listener.wit", LISTENER_WIT)?;
    resolve.push_str("outbound.wit", OUTBOUND_WIT)?;
    let package = resolve.push_str("plugin.wit", &world)?;
    let world = resolve.select_world(&[package], None)?;
    wit_component::embed_component_metadata(module, &resolve, world, StringEncoding::UTF8)
}

/// A function of an interface is exported as `interface#function`.
fn exported_interfaces(module: &[u8]) -> Result<Vec<String>> {
    let mut interfaces = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        if let Payload::ExportSection(exports) = payload? {
            for export in exports {
                interfaces.extend(export?.name.split_once('#').map(|(interface, _)| interface.to_owned()));
            }
        }
    }
    Ok(interfaces)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exporting(name: &str) -> Vec<u8> {
        let export = [&[1, name.len() as u8], name.as_bytes(), &[0, 0]].concat();
        [&b"\0asm\x01\0\0\0"[..], &[7, export.len() as u8], &export].concat()
    }

    #[test]
    fn the_world_has_the_version_of_the_projects_sdk() {
        for version in ["1.0.0", VERSION] {
            let mut module = exporting(&format!("{PACKAGE}/reconciler@{version}#info"));
            embed_world(&mut module).unwrap();
            assert!(String::from_utf8_lossy(&module).contains(&format!("{PACKAGE}/kube@{version}")));
        }
        assert!(embed_world(&mut exporting("main")).unwrap_err().to_string().contains("is no plugin"));
    }
}
