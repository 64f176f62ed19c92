"""Listing by a value that the plugin computes from each object."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .names import Cluster, Kind, Object


@dataclass(frozen=True)
class FieldIndex:
    """A function from an object to the values by which `Api.list_matching` finds it. A None among them is ignored.

    The host remembers the values under `name`. So no other index of the kind may have that name, and `extract`
    must depend only on the object and the config.
    """

    name: str
    extract: Callable[[Object], Iterable[str | None]]

    def _name_for_host(self, kind: Kind, cluster: Cluster, *, metadata_only: bool) -> str:
        # One UID has other content in another version, as metadata, or in a copy of its cluster.
        return f'{self.name} ({kind.api_version}, cluster "{cluster.name or ""}", metadata only: {metadata_only})'

    def _values(self, obj: Object) -> list[str]:
        given: object = self.extract(obj)
        # A str would pass for a list of its characters.
        if isinstance(given, Iterable) and not isinstance(given, str):
            values = [value for value in given if value is not None]
            if all(isinstance(value, str) for value in values):
                return values
        raise TypeError(f"the index `{self.name}` must return a list of strings, or yield them")
