//! These run natively, against a cluster in memory.

use kubegraft_sdk::testing::TestHost;

use super::*;

#[test]
fn the_sample_is_greeted_once() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let key = host.given_yaml(include_str!("../samples/starter.yaml"));

    host.reconcile("starter", &key)?;
    let (object, map) = (host.get::<Starter>(&key), host.get::<ConfigMap>(&key));
    assert!(map.is_controlled_by(&object));
    assert_eq!(map.data.unwrap()["greeting"], "Hello, world!");
    assert_eq!(object.status.greeting, "Hello, world!");
    assert!(object.status.conditions.is_true("Ready"));

    host.take_writes();
    host.reconcile("starter", &key)?;
    assert!(host.take_writes().is_empty(), "nothing has changed");
    Ok(())
}
