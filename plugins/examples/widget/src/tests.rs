use kubegraft_sdk::testing::{Fault, TestHost};

use super::*;

fn sample() -> (TestHost, Key) {
    let host = TestHost::new(KubegraftPlugin);
    let key = host.given_yaml(include_str!("../samples/widget.yaml"));
    (host, key)
}

#[test]
fn the_finalizer_comes_before_the_config_map_and_goes_after_it() -> Result<()> {
    let (host, key) = sample();
    host.reconcile("widget", &key)?;
    host.reconcile("widget", &key)?;
    let writes =
        ["patch widgets default/hello", "create configmaps default/hello", "patch widgets/status default/hello"];
    assert_eq!(host.take_writes(), writes);

    host.delete::<Widget>(&key);
    host.reconcile("widget", &key)?;
    assert_eq!(host.take_writes(), ["delete configmaps default/hello", "patch widgets default/hello"]);
    assert!(host.get_opt::<Widget>(&key).is_none());
    Ok(())
}

#[test]
fn a_failure_shows_in_the_status_until_a_retry_succeeds() -> Result<()> {
    let (host, key) = sample();
    host.inject(Fault::new(Verb::Create, "configmaps").status(403, "Forbidden").message("exceeded quota"));
    assert!(host.reconcile("widget", &key).unwrap_err().is_forbidden());
    assert_eq!(host.get::<Widget>(&key).status.conditions[0].message, "exceeded quota");

    host.reconcile("widget", &key)?;
    assert!(host.get::<Widget>(&key).status.conditions.is_true("Ready"));
    Ok(())
}
