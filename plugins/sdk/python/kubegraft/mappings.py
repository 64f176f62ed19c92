"""Which keys a watch's events wake, besides those that last read the object."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from . import _json
from .names import Key, Object

Cause: TypeAlias = Literal["listed", "added", "changed", "deleted"]


@dataclass(frozen=True)
class WatchEvent:
    """`changed` has both objects, `deleted` only `old`, and the others only `new`.

    `listed` is an object that already existed when this revision of the plugin began.
    """

    cause: Cause
    old: Object | None = None
    new: Object | None = None

    @property
    def objects(self) -> list[Object]:
        """Whichever of the old and the new object there are."""
        return [obj for obj in (self.old, self.new) if obj is not None]


@dataclass(frozen=True)
class Mapping:
    """A value for `Watch.map`."""

    document: Object
    route: Callable[[WatchEvent], Iterable[Key]] | None = None


def nothing() -> Mapping:
    """No key: the default of all but the primary watch."""
    return Mapping({"type": "none"})


def to_self() -> Mapping:
    """The object's own namespace and name: the default of the primary watch."""
    return Mapping({"type": "self"})


def owner(*, any_owner: bool = False) -> Mapping:
    """Its controlling owner of the primary kind, or every such owner."""
    return Mapping({"type": "owner", "anyOwner": any_owner})


def label(name_label: str, *, namespace_label: str | None = None, selector: str | None = None) -> Mapping:
    """The key that its labels spell. Without `namespace_label`, that is in the object's namespace."""
    fields = {"type": "label", "name_label": name_label, "namespace_label": namespace_label, "selector": selector}
    return Mapping(_json.document(fields))


def router(name: str, route: Callable[[WatchEvent], Iterable[Key]]) -> Mapping:
    """Whatever `route` returns or yields, at the cost of a call for each event. It may read but not write."""
    return Mapping({"type": "router", "name": name}, route)
