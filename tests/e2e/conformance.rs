//! The Rust SDK in the scenario that all languages share. The others are in `tests/long`.

use kubegraft_tests::{component, conformance};

/// Names another component to run in its place.
const OVERRIDE: &str = "KUBEGRAFT_TEST_GUEST";

#[tokio::test]
async fn the_guest_conforms() {
    conformance::run(&std::env::var_os(OVERRIDE).map_or_else(|| component("conformance"), Into::into)).await;
}
