"""Turns a host's calls into calls of the functions that a manifest names."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass

from . import _config
from .errors import Error
from .manifest import Manifest, Requeue
from .mappings import WatchEvent
from .names import Key, Object


@dataclass(frozen=True)
class _NoConfig:
    pass


class Plugin:
    """A `describe` function, and what its signature says of the config."""

    def __init__(self, describe: Callable[..., Manifest]) -> None:
        self._describe = describe
        self._config_type = _config_type(describe)
        self.config_schema, self._decode = _config.shape_of(self._config_type)

    def manifest(self, config: Object) -> Manifest:
        decoded = self._decode(config)
        manifest = self._describe() if self._config_type is _NoConfig else self._describe(decoded)
        if not isinstance(manifest, Manifest):
            raise TypeError(f"`describe` returned a {type(manifest).__name__}; return a kubegraft.Manifest")
        return manifest

    def start(self, config: Object) -> None:
        if start := self.manifest(config).start:
            _expect_nothing(start(), "`start`", "nothing")

    def reconcile(self, config: Object, name: str, key: Key) -> Requeue | None:
        for controller in self.manifest(config).controllers:
            if controller.name == name:
                outcome = controller.reconcile(key)
                if not isinstance(outcome, Requeue):
                    _expect_nothing(outcome, f"the reconcile of `{name}`", "nothing, or a Requeue")
                return outcome
        raise Error(f"the manifest has no controller `{name}`")

    def route(self, config: Object, name: str, event: WatchEvent) -> list[Key]:
        for watch in self.manifest(config).all_watches():
            if watch.map and watch.map.route and watch.map.document["name"] == name:
                keys = [*watch.map.route(event)]
                if not all(isinstance(key, Key) for key in keys):
                    raise TypeError(f"the router `{name}` must give Keys, such as Key.of(obj)")
                return keys
        raise Error(f"the manifest has no router `{name}`")


def _config_type(describe: Callable[..., Manifest]) -> object:
    match [*inspect.signature(describe).parameters]:
        case []:
            return _NoConfig
        case [name] if is_dataclass(hint := typing.get_type_hints(describe).get(name)):
            return hint
        case _:
            raise TypeError("`describe` must take no argument, or one annotated with the config's dataclass")


def _expect_nothing(value: object, what: str, expected: str) -> None:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError(f"{what} is async, and a plugin has no event loop; make it a plain function")
    if value is not None:
        raise TypeError(f"{what} returned a {type(value).__name__}; return {expected}")
