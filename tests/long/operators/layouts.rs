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

fn build_after(name: &str, prepare: impl FnOnce(&Path)) {
    let parent = tempfile::tempdir().unwrap();
    let source = parent.path().join(name);
    copy(&workspace::root().join("tests/operators/sampler"), &source);
    prepare(&source);
    let module = Operator::of_kubebuilder(source, "./cmd", |_, _| String::new()).build();
    let report = succeed(kubegraft().arg("inspect").arg(module));
    assert!(report.contains("which its controller copier reconciles"), "{report}");
}

#[test]
fn a_vendor_folder() {
    build_after("vendored", |source| go(source, &["mod", "vendor"]));
}

#[test]
fn a_workspace() {
    build_after("member", |source| go(source.parent().unwrap(), &["work", "init", "./member"]));
}
