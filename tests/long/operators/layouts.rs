//! The other ways in which a Go project gets its dependencies.

use std::{path::Path, process::Command};

use kubegraft_tests::{
    kubegraft,
    operators::{Operator, copy},
    succeed, workspace,
};

fn go(folder: &Path, args: &[&str]) {
    succeed(Command::new("go").args(args).current_dir(folder));
}

/// Returns what `inspect` says.
fn build_after(name: &str, flags: &[&str], prepare: impl FnOnce(&Path)) -> String {
    let parent = tempfile::tempdir().unwrap();
    let source = parent.path().join(name);
    copy(&workspace::root().join("tests/operators/sampler"), &source);
    prepare(&source);
    let module = Operator::of_kubebuilder(source, "./cmd", |_, _| String::new()).build_with(flags);
    let report = succeed(kubegraft().arg("inspect").arg(module));
    assert!(report.contains("which its controller copier reconciles"), "{report}");
    report
}

#[test]
fn a_vendor_folder() {
    build_after("vendored", &[], |source| go(source, &["mod", "vendor"]));
}

#[test]
fn a_workspace_and_flags_for_the_linker() {
    let flags = ["--ldflags", "-X main.lease=linked"];
    let report = build_after("member", &flags, |source| go(source.parent().unwrap(), &["work", "init", "./member"]));
    assert!(report.contains("a program holds the Lease linked"), "{report}");
}
