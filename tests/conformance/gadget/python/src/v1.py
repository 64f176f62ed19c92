"""Converts v1, which has one `endpoint` where the hub has a `host` and a `port`."""

import re

from kubegraft import Object

# Only a number that would be written back the same is a port.
WITH_PORT = re.compile(r"(.*):(0|-?[1-9][0-9]{0,9})", re.DOTALL)


def to_hub(gadget: Object) -> None:
    spec = gadget.get("spec", {})
    if (endpoint := spec.pop("endpoint", None)) is None:
        return
    match = WITH_PORT.fullmatch(endpoint)
    if match and -(2**31) <= int(match[2]) < 2**31:
        spec.update(host=match[1], port=int(match[2]))
    else:
        spec["host"] = endpoint


def from_hub(gadget: Object) -> None:
    spec = gadget.get("spec", {})
    host, port = spec.pop("host", None), spec.pop("port", None)
    if port is not None:
        spec["endpoint"] = f"{host or ''}:{port}"
    elif host is not None:
        spec["endpoint"] = host
