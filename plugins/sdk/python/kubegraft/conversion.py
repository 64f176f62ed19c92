"""Conversion between the versions of a kind, each to and from one hub."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from . import _json
from ._returned import expect_nothing
from .errors import Error
from .names import Kind, Object


@dataclass(frozen=True)
class Spoke:
    """A version other than the hub, such as `v1`. Its functions edit an object in place.

    What they leave alone carries over. The SDK sets `apiVersion` and `kind`, and of their edits to the metadata it
    keeps only those to labels and annotations.
    """

    version: str
    _: KW_ONLY
    to_hub: Callable[[Object], None]
    from_hub: Callable[[Object], None]


@dataclass(frozen=True)
class Conversion:
    """The conversion webhook of a kind, whose CRD the plugin must bring. It needs a spoke for each other version."""

    hub: Kind
    spokes: Sequence[Spoke]

    def __post_init__(self) -> None:
        versions = self._versions()
        if len({*versions}) < len(versions) or any("/" in version for version in versions):
            raise TypeError(f"each spoke of {self.hub.kind} needs a version of its own, such as `v1`, with no group")

    def _versions(self) -> list[str]:
        return [self.hub.version, *(spoke.version for spoke in self.spokes)]

    def _document(self) -> Object:
        return {"group": self.hub.group, "kind": self.hub.kind, "versions": self._versions()}

    def _is_for(self, kind: Kind) -> bool:
        return (kind.group, kind.kind) == (self.hub.group, self.hub.kind)

    def _convert(self, obj: Object, api_version: str) -> None:
        source, target = self._spoke(obj["apiVersion"]), self._spoke(api_version)
        if source is target:
            return
        if source:
            _step(obj, source.to_hub, self.hub)
        if target:
            _step(obj, target.from_hub, replace(self.hub, api_version=api_version))

    def _spoke(self, api_version: str) -> Spoke | None:
        """None for the hub."""
        if api_version == self.hub.api_version:
            return None
        for spoke in self.spokes:
            if api_version == f"{self.hub.group}/{spoke.version}":
                return spoke
        raise Error(f"the conversion of {self.hub.kind} has no spoke for {api_version}")


def _step(obj: Object, edit: Callable[[Object], object], target: Kind) -> None:
    metadata: Object = obj.get("metadata", {})
    # The managed fields are often most of an object, and not worth copying.
    obj["metadata"] = _json.clone({key: value for key, value in metadata.items() if key != "managedFields"})
    expect_nothing(edit(obj), f"the conversion to {target.api_version}", "nothing, and edit the object")
    edited: Object = obj.get("metadata", metadata)
    for key in ("labels", "annotations"):
        if edited.get(key):
            metadata[key] = edited[key]
        elif metadata.get(key):
            del metadata[key]
    obj.update(apiVersion=target.api_version, kind=target.kind, metadata=metadata)
