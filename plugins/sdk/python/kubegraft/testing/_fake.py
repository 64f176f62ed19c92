"""The process `kubegraft test-host`, which holds a test's clusters and state."""

import os
import subprocess
import threading
import weakref
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from .. import _json, _stored
from .._host import Request
from ..errors import ApiError
from ..names import Cluster, Kind, Object

_PROTOCOL = 1
_TEST_FAILURE = 501


class Fake:
    """The process ends when this is collected, or else with the interpreter."""

    def __init__(self) -> None:
        command = [os.environ.get("KUBEGRAFT") or "kubegraft", "test-host"]
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise RuntimeError(
                f"unit tests need kubegraft: {error}; put it on PATH, or its path in KUBEGRAFT. "
                "To install it, run `cargo install --locked --path host` in a clone of its repository"
            ) from None
        weakref.finalize(self, _end, self._process)
        self._lock = threading.Lock()
        self.is_in_webhook = False
        self.send("open", {"sdk": "python", "plugin": "plugin"})

    def send(self, command: str, arguments: object) -> Object:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        line = b""
        with self._lock, suppress(BrokenPipeError):
            self._process.stdin.write(_json.encode({"protocol": _PROTOCOL, "command": {command: arguments}}) + b"\n")
            self._process.stdin.flush()
            line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(
                "`kubegraft test-host` has ended; see its error, and upgrade kubegraft if it lacks that command"
            )
        response = _json.decode(line)
        # A response with no content is a string, such as "done".
        if not isinstance(response, dict):
            return {}
        if error := response.get("error"):
            raise NotImplementedError(error["message"]) if error["code"] == _TEST_FAILURE else ApiError.of(**error)
        return response

    def call(self, request: str, **arguments: object) -> Object:
        return self.send("callAsWebhook" if self.is_in_webhook else "call", {request: arguments})

    def read(self, request: Request) -> Any:
        """Makes a request of the test's own, which no rule binds."""
        return objects_in(self.send("callAsTest", self.spell(request)))

    def cluster(self, cluster: Cluster) -> object:
        if cluster.kubeconfig is None:
            return "home" if cluster.name is None else {"named": cluster.name}
        options = {"json": {"context": cluster.context}}
        return self.call("connect", kubeconfig=encode(cluster.kubeconfig), options=options)["cluster"]

    def spell(self, request: Request) -> Object:
        """Each verb reads the arguments that it has."""
        arguments = {
            "cluster": self.cluster(request.cluster),
            "kind": spell_kind(request.kind),
            "key": vars(request.key),
            "namespace": request.key.namespace,
            "how": request.patch_type,
            "patch" if request.verb == "patch" else "object": {"json": request.body},
            "options": {"json": request.options},
        }
        return {request.verb: arguments}


def _end(process: "subprocess.Popen[bytes]") -> None:
    # Closing its stdin is not enough while a fork of the test holds the pipe too.
    process.kill()
    process.communicate()


def spell_kind(kind: Kind) -> Object:
    return {"apiVersion": kind.api_version, "kind": kind.kind}


def encode(value: bytes | None) -> Object | None:
    return None if value is None else {"base64": b64encode(value).decode()}


def decode(blob: Object) -> bytes:
    return b64decode(blob["base64"])


def objects_in(response: Object) -> Any:
    """What `Host.send` returns for a response."""
    if page := response.get("page"):
        return [_stored.decode(decode(item)) for item in page["items"]], page["next"]
    return _stored.decode(decode(response["bytes"])) if response else None
