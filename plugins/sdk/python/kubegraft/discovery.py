"""What the home cluster serves, as client-go's discovery client tells it. It needs no rule."""

from ._host import current
from .errors import Error
from .names import Object


def server_version() -> Object:
    """The API server's version, with fields such as `gitVersion`."""
    return _required("/version")


def server_groups() -> list[Object]:
    """The API groups, each with its `name`, `versions` and `preferredVersion`. The first is the core group, `""`."""
    v1 = {"groupVersion": "v1", "version": "v1"}
    return [{"name": "", "versions": [v1], "preferredVersion": {**v1}}, *_required("/apis")["groups"]]


def server_resources(group_version: str) -> list[Object] | None:
    """The resources and subresources of a group's version, such as `apps/v1` or `v1`, if the cluster serves that."""
    document = current().discovery(f"/{'apis' if '/' in group_version else 'api'}/{group_version}")
    return None if document is None else document.get("resources") or []


def _required(path: str) -> Object:
    if (document := current().discovery(path)) is None:
        raise Error(f"the cluster does not serve {path}")
    return document
