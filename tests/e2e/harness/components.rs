use std::fs;

use kubegraft_tests::{component, component_with, workspace};

#[test]
fn a_variant_leaves_the_plain_component_alone() {
    const COMPONENT_PREAMBLE: &[u8] = b"\0asm\x0d\0\x01\0";
    let path = component("widget");
    assert_eq!(path, workspace::target_dir().join("plugins/widget.wasm"));
    let plain = fs::read(&path).unwrap();
    let variant = fs::read(component_with("widget", "shout")).unwrap();
    assert!(plain.starts_with(COMPONENT_PREAMBLE) && variant.starts_with(COMPONENT_PREAMBLE));
    assert!(variant != plain && fs::read(&path).unwrap() == plain);
}
