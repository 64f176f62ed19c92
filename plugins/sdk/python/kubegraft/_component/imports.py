"""The real host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import charts, keys, kube, manager, runtime, state, types

from .. import _json, _stored
from .._host import Level, Request, Severity
from ..errors import ApiError
from ..names import Cluster, Key, Object

T = TypeVar("T")


class WasmHost:
    """The host for one call. `close` drops its handles, which a reused instance would otherwise pile up."""

    def __init__(self, namespace: str | None = None) -> None:
        self._namespace = namespace
        self._handles: dict[Cluster, kube.Cluster] = {}

    def close(self) -> None:
        for handle in self._handles.values():
            handle.__exit__(None, None, None)
        self._handles.clear()

    def _open(self, cluster: Cluster) -> kube.Cluster:
        if cluster not in self._handles:
            if cluster.kubeconfig is not None:
                handle = _checked(kube.Cluster.connect, cluster.kubeconfig, _json.encode({"context": cluster.context}))
            elif cluster.name is not None:
                handle = _checked(kube.Cluster.named, text(cluster.name))
            else:
                handle = kube.Cluster.home()
            self._handles[cluster] = handle
        return self._handles[cluster]

    def send(self, request: Request) -> Any:
        cluster, key = self._open(request.cluster), wit_key(request.key)
        kind = types.Kind(text(request.kind.api_version), text(request.kind.kind))
        options = _json.encode(request.options) if request.options else None
        match request.verb:
            case "list":
                page = _checked(cluster.list, kind, key.namespace, options)
                return map(_stored.decode, page.items), page.next
            case "discover":
                reply = _checked(cluster.discover, kind)
            case "get":
                reply = _checked(cluster.get, kind, key, options)
            case "create":
                reply = _checked(cluster.create, _json.encode(request.body), options)
            case "update":
                reply = _checked(cluster.update, _json.encode(request.body), options)
            case "patch":
                how = kube.PatchType[request.patch_type.upper()]
                reply = _checked(cluster.patch, kind, key, how, _json.encode(request.body), options)
            case "delete":
                reply = _checked(cluster.delete, kind, key, options)
        return None if reply is None else _stored.decode(reply)

    def namespace(self) -> str:
        return runtime.namespace() if self._namespace is None else self._namespace

    def plugin_name(self) -> str:
        return runtime.plugin_name()

    def log(self, level: Level, message: str, fields: Mapping[str, str]) -> None:
        runtime.log(runtime.Level[level.upper()], text(message), _pairs(fields))

    def event(self, regarding: Object, severity: Severity, reason: str, note: str) -> None:
        runtime.event(_json.encode(regarding), runtime.Severity[severity.upper()], text(reason), text(note))

    def measure(self, metric: str, labels: Mapping[str, str], value: float) -> None:
        runtime.measure(text(metric), _pairs(labels), value)

    def state_get(self, key: str) -> bytes | None:
        return state.get(text(key))

    def state_keys(self, prefix: str) -> list[str]:
        return state.keys(text(prefix))

    def state_scan(self, prefix: str) -> dict[str, bytes]:
        return dict(state.scan(text(prefix)))

    def state_commit(self, expected: Mapping[str, bytes | None], changes: Mapping[str, bytes | None]) -> bool:
        return _checked(state.commit, _entries(expected), _entries(changes))

    def state_delete_prefix(self, prefix: str) -> None:
        state.delete_prefix(text(prefix))

    def release_status(self, cluster: Cluster, release: Key) -> Object | None:
        return decode_optional(_checked(charts.status, self._open(cluster), wit_key(release)))

    def release_install(self, cluster: Cluster, release: Key, chart: Object) -> Object:
        revision: Object = _json.decode(
            _checked(charts.install, self._open(cluster), wit_key(release), _json.encode(chart))
        )
        return revision

    def release_uninstall(self, cluster: Cluster, release: Key) -> None:
        _checked(charts.uninstall, self._open(cluster), wit_key(release))

    def generate_rsa(self, bits: int) -> bytes:
        return _checked(keys.generate_rsa, int(bits))

    def discovery(self, path: str) -> Object | None:
        return decode_optional(_checked(manager.discovery, text(path)))

    def indexed(self, index: str, uid: str, resource_version: str, values: Sequence[str]) -> None:
        manager.indexed(text(index), text(uid), text(resource_version), [*map(text, values)])


def text(value: str) -> str:
    """The bindings trap, with no traceback, on anything but a string that UTF-8 can hold."""
    if not isinstance(value, str):
        raise TypeError(f"expected a str, and got a {type(value).__name__}")
    return value if value.isascii() else value.encode(errors="replace").decode()


def wit_key(key: Key) -> types.Key:
    return types.Key(None if key.namespace is None else text(key.namespace), text(key.name))


def decode_optional(reply: bytes | None) -> Object | None:
    return None if reply is None else _json.decode(reply)


def _pairs(fields: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(text(name), text(value)) for name, value in fields.items()]


def _entries(values: Mapping[str, bytes | None]) -> list[tuple[str, bytes | None]]:
    return [(text(key), None if value is None else bytes(memoryview(value))) for key, value in values.items()]


def _checked(function: Callable[..., T], *arguments: object) -> T:
    try:
        return function(*arguments)
    except Err as refusal:
        status: types.Error = refusal.value
    raise ApiError.of(status.code, status.reason, status.message, decode_optional(status.details))
