"""Keeps a greeting for each Starter in a ConfigMap of the same name."""

from kubegraft import Api, Controller, Key, Kind, Manifest, Rule, Watch, conditions, mappings, objects
from kubegraft.kinds import CONFIG_MAP

KIND = Kind("example.com/v1", "Starter", "starters")


def describe() -> Manifest:
    """What the plugin watches, and what it may write. The host refuses anything else."""
    owned = Watch(CONFIG_MAP, map=mappings.owner())
    return Manifest(
        controllers=[Controller("starter", Watch(KIND), reconcile, watches=[owned])],
        rules=[
            Rule(KIND, ["patch"], subresource="status"),
            # Some clusters demand this of whoever makes a Starter an object's controller.
            Rule(KIND, ["update"], subresource="finalizers"),
            Rule(CONFIG_MAP, ["create", "patch"]),
        ],
    )


def reconcile(key: Key) -> None:
    """Runs whenever a Starter or its ConfigMap changes. An error is retried with backoff."""
    obj = Api(KIND).get_or_none(key)
    if obj is None or objects.is_deleting(obj):
        # The garbage collector deletes the ConfigMap with its owner.
        return
    existing = Api(CONFIG_MAP).get_or_none(key)
    if existing is not None and not objects.is_controlled_by(existing, obj):
        raise RuntimeError(f"ConfigMap {key} is someone else's; rename one")
    greeting = f"Hello, {obj['spec']['name']}!"

    config_map = {"metadata": {"namespace": key.namespace, "name": key.name}, "data": {"greeting": greeting}}
    objects.set_controller(config_map, obj)
    Api(CONFIG_MAP).apply(config_map, force=True)

    with Api(KIND).edit_status(obj) as status:
        status["greeting"] = greeting
        conditions.set(obj, "Ready", True, "Greeted")
