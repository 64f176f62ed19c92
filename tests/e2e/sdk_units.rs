//! The unit tests of the SDKs and examples that Cargo does not build.

use std::process::Command;

use kubegraft_tests::{kubegraft, output_of, succeed, workspace};

fn run(command: &mut Command) {
    succeed(command.env("KUBEGRAFT", kubegraft().get_program()));
}

#[test]
fn go() {
    let files = workspace::files();
    let modules = files.iter().filter_map(|file| file.strip_suffix("/go.mod"));
    let has_tests = |module: &&str| module.starts_with("plugins/") || module.starts_with("tests/conformance/");
    let modules: Vec<_> = modules.filter(has_tests).collect();
    assert!(modules.contains(&"plugins/sdk/go"), "{modules:?}");
    for module in modules {
        // Go's cache does not know that the tests start `kubegraft`, and would hide a change to the host's fake.
        run(Command::new("go").args(["test", "-count=1", "./..."]).current_dir(workspace::root().join(module)));
    }
}

#[test]
fn python() {
    run(Command::new(workspace::root().join("plugins/sdk/python/tests/check.sh")).arg("test"));
}

#[test]
fn js() {
    run(Command::new(workspace::root().join("plugins/sdk/js/test/check.sh")).arg("test"));
}

#[test]
fn a_kit_that_finds_no_kubegraft_says_how_to_install_it() {
    for (sdk, command) in [
        ("go", "go test ./kubegrafttest >&2"),
        ("python", "python3 -B -c 'from kubegraft.testing import FakeHost; FakeHost(lambda: None)'"),
        ("js", "node test/fake-host.test.js >&2"),
    ] {
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).current_dir(workspace::root().join("plugins/sdk").join(sdk));
        let error = output_of(shell.env("KUBEGRAFT", "absent-kubegraft")).unwrap_err();
        assert!(error.contains("absent-kubegraft") && error.contains("`cargo install"), "{sdk}: {error}");
    }
}
