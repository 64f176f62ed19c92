"""The module that componentize-py wraps. It is imported once, while building, and then snapshotted."""

import gc
import importlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import reconciler, router
from wit_world.imports import runtime, types

from .. import _host, _json
from .._plugin import Plugin
from ..errors import Error, TerminalError, explain
from ..mappings import Cause, WatchEvent
from ..names import Key, Object
from . import backtrace, preload, standard_logging
from .imports import WasmHost, decode_optional, text, wit_key

T = TypeVar("T")


def _load() -> tuple[Plugin, bytes]:
    project = json.loads(Path(__file__).with_name("project.json").read_bytes())
    module = importlib.import_module(project["module"])
    if not hasattr(module, "describe"):
        raise AttributeError(f"the module `{project['module']}` needs a function `describe` that returns a Manifest")
    plugin = Plugin(module.describe)
    preload.import_ahead(project["preload"])
    backtrace.remember_sources()
    standard_logging.install()
    return plugin, _json.encode(project["info"] | {"configSchema": plugin.config_schema})


try:
    _PLUGIN, _INFO = _load()
except Exception as failure:
    backtrace.fail_build(failure)

# A collection would otherwise write to every object of the snapshot, and so copy its pages.
gc.collect()
gc.freeze()


def _call(function: Callable[[], T], refuse: Callable[[Error], object], namespace: str | None = None) -> T:
    host = WasmHost(namespace)
    _host.enter(host)
    try:
        return function()
    except Error as error:
        refusal = refuse(error)
    except BaseException as crash:
        advice = {"advice": preload.ADVICE} if isinstance(crash, ModuleNotFoundError) else {}
        host.log("error", f"uncaught {backtrace.headline(crash)}", advice | {"backtrace": backtrace.of(crash)})
        # A trap has the host count a crash, and never reuse this instance.
        os.abort()
    finally:
        _host.leave()
        host.close()
    raise Err(refusal)


def _message(error: Error) -> str:
    return text(explain(error))


def _failure(error: Error) -> types.Failure:
    message = _message(error)
    return types.Failure_Terminal(message) if isinstance(error, TerminalError) else types.Failure_Retry(message)


def _config() -> Object:
    return cast("Object", _json.decode(runtime.config()))


class Reconciler(exports.Reconciler):
    def info(self) -> bytes:
        return _INFO

    def describe(self, config: bytes, namespace: str) -> bytes:
        def describe() -> bytes:
            return _json.encode(_PLUGIN.manifest(_json.decode(config)).document())

        return _call(describe, _message, namespace)

    def reconcile(self, controller: str, key: types.Key) -> reconciler.Outcome:
        requeue = _call(lambda: _PLUGIN.reconcile(_config(), controller, Key(key.namespace, key.name)), _failure)
        if requeue is None:
            return reconciler.Outcome_Done()
        if requeue.after is None:
            return reconciler.Outcome_Requeue()
        return reconciler.Outcome_RequeueAfterMs(_json.milliseconds(requeue.after))


class Lifecycle(exports.Lifecycle):
    def start(self) -> None:
        _call(lambda: _PLUGIN.start(_config()), _failure)


class Router(exports.Router):
    def route(self, watch: str, cause: router.Cause, old: bytes | None, new: bytes | None) -> list[types.Key]:
        def route() -> list[types.Key]:
            event = WatchEvent(cast("Cause", cause.name.lower()), decode_optional(old), decode_optional(new))
            return [wit_key(key) for key in _PLUGIN.route(_config(), watch, event)]

        return _call(route, _failure)


class Webhooks(exports.Webhooks):
    def admit(self, webhook: str, request: bytes) -> bytes:
        return _call(lambda: _json.encode(_PLUGIN.admit(_config(), webhook, _json.decode(request))), _message)

    def convert(self, objects: list[bytes], api_version: str) -> list[bytes]:
        def convert() -> list[bytes]:
            return [*map(_json.encode, _PLUGIN.convert(_config(), map(_json.decode, objects), api_version))]

        return _call(convert, _message)
