"""The actions `match`, `discover` and `managers`."""

from kubegraft import Api, FieldIndex, Key, Object, discovery
from kubegraft.kinds import CONFIG_MAP

config_maps = Api(CONFIG_MAP)


def matching(key: Key, value: str) -> Object:
    checked: list[Object] = []

    def values(obj: Object) -> list[str]:
        checked.append(obj)
        return [*obj.get("data", {}).values()]

    index = FieldIndex("values", values)
    found = config_maps.list_matching(index, value, key.namespace, label_selector="trial=match", page_size=2)
    return {"names": [Key.of(obj).name for obj in found], "checked": len(checked)}


def discover() -> Object:
    return {
        "version": discovery.server_version()["gitVersion"],
        "groups": [group["preferredVersion"]["groupVersion"] for group in discovery.server_groups()],
        "core": [resource["name"] for resource in discovery.server_resources("v1") or []],
        "apps": [resource["name"] for resource in discovery.server_resources("apps/v1") or []],
        "absent": discovery.server_resources("absent.kubegraft.io/v1") is None,
    }


def managers(key: Key) -> Object:
    obj = config_maps.get(key)
    config_maps.apply(obj)
    return {"managers": [entry["manager"] for entry in obj["metadata"].get("managedFields", [])]}
