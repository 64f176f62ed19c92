"""JSON as the host reads and writes it."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from .names import Object

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def encode(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def decode(text: bytes) -> Any:
    return json.loads(text.decode())


def clone(value: object) -> Any:
    """A deep copy, several times faster than `copy.deepcopy`."""
    return json.loads(_ENCODER.encode(value))


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def document(fields: Mapping[str, object]) -> Object:
    """Spells keys as Kubernetes does, and leaves out what is None."""
    return {camel_case(name): value for name, value in fields.items() if value is not None}


def milliseconds(span: timedelta) -> int:
    """Rounds up, so that a short wait does not become none."""
    return max(0, -(-span // timedelta(milliseconds=1)))


def duration(span: timedelta | None) -> str | None:
    return None if span is None else f"{milliseconds(span)}ms"
