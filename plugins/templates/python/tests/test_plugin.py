from kubegraft import Key, conditions, objects
from kubegraft.kinds import CONFIG_MAP
from kubegraft.testing import FakeHost

from plugin import KIND, describe


def test_the_greeting_reaches_an_owned_config_map_and_the_status():
    sample = {
        "apiVersion": "example.com/v1",
        "kind": "Starter",
        "metadata": {"namespace": "default", "name": "sample"},
        "spec": {"name": "world"},
    }
    host, key = FakeHost(describe, objects=[sample]), Key.of(sample)

    host.reconcile(key)

    obj, config_map = host.get(KIND, key), host.get(CONFIG_MAP, key)
    assert config_map["data"]["greeting"] == obj["status"]["greeting"] == "Hello, world!"
    assert objects.is_controlled_by(config_map, obj)
    assert conditions.is_true(obj, "Ready")
