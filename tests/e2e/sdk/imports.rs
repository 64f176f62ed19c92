//! A compiled SDK imports only the interfaces that its plugin uses.

use std::{fs, path::PathBuf};

use kubegraft_tests::{Language, component, project};

fn imports_manager(file: PathBuf) -> bool {
    let decoded = wit_component::decode(&fs::read(file).unwrap()).unwrap();
    decoded.resolve().interfaces.iter().any(|(_, interface)| interface.name.as_deref() == Some("manager"))
}

#[test]
fn a_rust_plugin_imports_manager_only_if_it_uses_it() {
    assert_eq!([Language::RUST.conformance_guest(), component("widget")].map(imports_manager), [true, false]);
}

#[test]
fn a_go_plugin_imports_manager_only_if_it_uses_it() {
    assert_eq!([Language::GO.conformance_guest(), project("tests/e2e/sdk/go")].map(imports_manager), [true, false]);
}
