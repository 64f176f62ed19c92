//! Keeps `docs/guarantees.md` from citing a test that is gone.

use std::fs;

use kubegraft_tests::workspace;

#[test]
fn every_test_that_the_page_names_exists() {
    let root = workspace::root();
    let files =
        ["host", "plugins", "tests"].into_iter().flat_map(|folder| walkdir::WalkDir::new(root.join(folder))).flatten();
    let files = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "rs"));
    let source: String = files.map(|file| fs::read_to_string(file.path()).unwrap()).collect();

    let page = fs::read_to_string(root.join("docs/guarantees.md")).unwrap();
    let is_test = |code: &&str| {
        code.matches('_').count() > 2
            && code.bytes().all(|it| it == b'_' || it.is_ascii_lowercase() || it.is_ascii_digit())
    };
    let named: Vec<_> = page.split('`').skip(1).step_by(2).filter(is_test).collect();
    assert!(named.len() > 40, "{named:?}");
    let missing: Vec<_> = named.into_iter().filter(|name| !source.contains(&format!("fn {name}("))).collect();
    assert_eq!(missing, [""; 0]);
}
