"""What the SDK needs of a host: the real one inside a component, or a fake in a test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from .names import Cluster, Key, Kind, Object

Level: TypeAlias = Literal["debug", "info", "warn", "error"]
Severity: TypeAlias = Literal["normal", "warning"]
PatchType: TypeAlias = Literal["merge", "json", "strategic", "apply"]
RequestVerb: TypeAlias = Literal["discover", "get", "list", "create", "update", "patch", "delete"]

DROPPED_KEY = "kubegraft.io/dropped"
"""The SDK's own key of the state, which a plugin's listings leave out."""


@dataclass(frozen=True)
class Request:
    """One call to the Kubernetes API. The key of a list has only a namespace."""

    verb: RequestVerb
    cluster: Cluster
    kind: Kind
    key: Key
    options: Object = field(default_factory=dict)
    body: Any = field(default=None, repr=False)
    patch_type: PatchType = "merge"


class Host(Protocol):
    """The imports of `wit/controller.wit`, with native values. A refusal is an `ApiError`."""

    def send(self, request: Request) -> Any:
        """Returns an object or None; for a list, the items and the token of the next page."""

    def namespace(self) -> str: ...
    def plugin_name(self) -> str: ...
    def log(self, level: Level, message: str, fields: Mapping[str, str]) -> None: ...
    def event(self, regarding: Object, severity: Severity, reason: str, note: str) -> None: ...
    def measure(self, metric: str, labels: Mapping[str, str], value: float) -> None: ...
    def state_get(self, key: str) -> bytes | None: ...
    def state_keys(self, prefix: str) -> list[str]: ...
    def state_scan(self, prefix: str) -> dict[str, bytes]: ...
    def state_commit(self, expected: Mapping[str, bytes | None], changes: Mapping[str, bytes | None]) -> bool: ...
    def state_delete_prefix(self, prefix: str) -> None: ...
    def release_status(self, cluster: Cluster, release: Key) -> Object | None: ...
    def release_install(self, cluster: Cluster, release: Key, chart: Object) -> Object: ...
    def release_uninstall(self, cluster: Cluster, release: Key) -> None: ...
    def generate_rsa(self, bits: int) -> bytes: ...
    def discovery(self, path: str) -> Object | None: ...
    def indexed(self, index: str, uid: str, resource_version: str, values: Sequence[str]) -> None: ...


_hosts: list[Host] = []


def current() -> Host:
    if not _hosts:
        raise RuntimeError(
            "the host can be reached only during a call, and not while a module is imported; "
            "in a test, make the call through kubegraft.testing.FakeHost"
        )
    return _hosts[-1]


def enter(host: Host) -> None:
    _hosts.append(host)


def leave() -> None:
    _hosts.pop()


def namespace() -> str:
    """The namespace of the Plugin object, or of the kubeconfig's context."""
    return current().namespace()


def plugin_name() -> str:
    """The name of the Plugin object, or of the plugin's file. `describe` cannot ask for it."""
    return current().plugin_name()
