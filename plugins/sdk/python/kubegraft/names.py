"""Names of objects, of their kinds and of clusters."""

from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

Object: TypeAlias = dict[str, Any]
"""A Kubernetes object, as `json.loads` would give it."""


@dataclass(frozen=True)
class Kind:
    """A type of object. Without a `plural`, the host discovers it."""

    api_version: str
    kind: str
    plural: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, obj: Object) -> Self:
        """The kind of an object."""
        return cls(obj["apiVersion"], obj["kind"])

    @property
    def group(self) -> str:
        """The API group, which is empty for the core one."""
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        """The version without the group, such as `v1`."""
        return self.api_version.rpartition("/")[2]


@dataclass(frozen=True)
class Key:
    """Names one object of a kind. A cluster-scoped object has no namespace."""

    namespace: str | None
    name: str

    @classmethod
    def of(cls, obj: Object) -> Self:
        """The key of an object."""
        metadata = obj.get("metadata", {})
        return cls(metadata.get("namespace") or None, metadata.get("name", ""))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Cluster:
    """Where requests go. It holds no connection, so it may outlive a call."""

    name: str | None = None
    kubeconfig: bytes | None = field(default=None, repr=False)
    context: str | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        """A cluster that a watch or a rule names, and that the operator granted."""
        return cls(name=name)

    @classmethod
    def from_kubeconfig(cls, kubeconfig: str | bytes, context: str | None = None) -> Self:
        """A cluster whose credentials the plugin holds. The manifest needs `Capabilities(connect=True)`."""
        return cls(kubeconfig=kubeconfig.encode() if isinstance(kubeconfig, str) else kubeconfig, context=context)


HOME = Cluster()
