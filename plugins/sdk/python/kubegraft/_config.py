"""Derives a config's JSON Schema, and its decoder, from a dataclass."""

import dataclasses
import enum
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from . import _json
from .errors import Error
from .names import Object

_SCALARS: dict[object, str] = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class Shape(NamedTuple):
    """The JSON that a type takes, and how that becomes the type. The host checks a config against the schema."""

    schema: Object
    decode: Callable[[Any], Any]


def _unchanged(value: object) -> object:
    return value


def shape_of(hint: Any, enclosing: tuple[type, ...] = ()) -> Shape:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        schema, decode = shape_of(arguments[0], enclosing)
        for note in arguments[1:]:
            if isinstance(note, str | dict):
                schema = schema | ({"description": note} if isinstance(note, str) else note)
        return Shape(schema, decode)
    if origin is Literal:
        return Shape({"enum": [*arguments]}, _unchanged)
    if origin in (typing.Union, types.UnionType):
        return _union(hint, [shape_of(argument, enclosing) for argument in arguments])
    if origin in (list, Sequence):
        item = shape_of(arguments[0], enclosing)
        return Shape({"type": "array", "items": item.schema}, lambda items: [item.decode(each) for each in items])
    if origin in (dict, Mapping) and arguments[0] is str:
        value = shape_of(arguments[1], enclosing)
        schema = {"type": "object", "additionalProperties": value.schema}
        return Shape(schema, lambda fields: {name: value.decode(each) for name, each in fields.items()})
    if hint is Any:
        return Shape({}, _unchanged)
    if hint in _SCALARS:
        return Shape({"type": _SCALARS[hint]}, _unchanged)
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return Shape({"enum": [member.value for member in hint]}, hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _record(hint, enclosing)
    raise TypeError(
        f"a config cannot hold {hint!r}; use str, bool, int, float, Literal, an Enum, "
        "list[T], dict[str, T], T | None, Any or a dataclass"
    )


def _union(hint: object, members: list[Shape]) -> Shape:
    schema = {"anyOf": [member.schema for member in members]}
    if all(member.decode is _unchanged for member in members):
        return Shape(schema, _unchanged)
    match [member for member in members if member.schema != {"type": "null"}]:
        case [only]:
            return Shape(schema, lambda value: None if value is None else only.decode(value))
        case _:
            raise TypeError(f"a config cannot tell the members of {hint!r} apart; give each a field of its own")


def _record(record: Any, enclosing: tuple[type, ...]) -> Shape:
    if record in enclosing:
        raise TypeError(f"the config's {record.__name__} contains itself, which a config schema may not")
    hints = typing.get_type_hints(record, include_extras=True)
    fields = {_json.camel_case(field.name): field for field in dataclasses.fields(record) if field.init}
    shapes = {key: shape_of(hints[field.name], (*enclosing, record)) for key, field in fields.items()}
    required = [key for key, field in fields.items() if field.default is field.default_factory is dataclasses.MISSING]

    def decode(values: Object) -> object:
        if unknown := [key for key in values if key not in fields]:
            raise Error(f"the config has no key `{unknown[0]}`; it has {', '.join(fields) or 'none'}")
        if missing := [key for key in required if key not in values]:
            raise Error(f"the config lacks `{missing[0]}`")
        try:
            return record(**{fields[key].name: shapes[key].decode(value) for key, value in values.items()})
        except ValueError as error:
            raise Error(str(error)) from error

    properties = {key: shapes[key].schema | _default_of(field) for key, field in fields.items()}
    return Shape(
        {"type": "object", "properties": properties, "required": required, "additionalProperties": False}, decode
    )


def _default_of(field: "dataclasses.Field[object]") -> Object:
    default = field.default.value if isinstance(field.default, enum.Enum) else field.default
    return {"default": default} if isinstance(default, str | int | float) else {}
