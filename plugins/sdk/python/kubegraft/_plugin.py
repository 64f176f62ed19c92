"""Turns a host's calls into calls of the functions that a manifest names."""

import inspect
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, is_dataclass

from . import _config
from ._returned import expect_nothing
from .errors import Error
from .manifest import Manifest, Requeue
from .mappings import WatchEvent
from .names import Key, Kind, Object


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
            expect_nothing(start(), "`start`", "nothing")

    def reconcile(self, config: Object, name: str, key: Key) -> Requeue | None:
        for controller in self.manifest(config).controllers:
            if controller.name == name:
                outcome = controller.reconcile(key)
                if not isinstance(outcome, Requeue):
                    expect_nothing(outcome, f"the reconcile of `{name}`", "nothing, or a Requeue")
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

    def admit(self, config: Object, name: str, request: Object) -> Object:
        for webhook in self.manifest(config).webhooks:
            if webhook.name == name:
                return webhook._admit(request)
        raise Error(f"the manifest has no webhook `{name}`")

    def convert(self, config: Object, objects: Iterable[Object], api_version: str) -> Iterator[Object]:
        """Edits and yields each object in turn, so that a long list is never held decoded."""
        conversions = self.manifest(config).conversions
        for obj in objects:
            kind = Kind.of(obj)
            conversion = next((each for each in conversions if each._is_for(kind)), None)
            if conversion is None:
                raise Error(f"the manifest has no conversion of {kind.kind}.{kind.group}")
            conversion._convert(obj, api_version)
            yield obj


def _config_type(describe: Callable[..., Manifest]) -> object:
    match [*inspect.signature(describe).parameters]:
        case []:
            return _NoConfig
        case [name] if is_dataclass(hint := typing.get_type_hints(describe).get(name)):
            return hint
        case _:
            raise TypeError("`describe` must take no argument, or one annotated with the config's dataclass")
