"""Admission webhooks, which the API server calls before it stores a change. They may read, and may not write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Literal, TypeAlias, get_args

from . import _json, _merge_patch
from ._returned import expect_nothing
from .admission import Admission, Operation
from .names import Kind, Object

Handler: TypeAlias = Callable[[Object, Admission], None]

_WRITES: tuple[Operation, ...] = ("CREATE", "UPDATE")


@dataclass(frozen=True)
class Webhook(ABC):
    """What a `Defaulter` and a `Validator` share. Objects come in the version of `kind`."""

    name: str
    kind: Kind
    _: KW_ONLY
    operations: Sequence[Operation] | None = None
    """Default: CREATE and UPDATE, and DELETE for a validator that has `validate_delete`."""
    subresource: str | None = None
    namespace_selector: str | None = None
    object_selector: str | None = None
    match_conditions: Mapping[str, str] = field(default_factory=dict)
    """Expressions in CEL by their names, which must all be true for the webhook to be called."""
    failure_policy: Literal["Fail", "Ignore"] | None = None
    """What becomes of a request if the webhook raises, or cannot be reached. Default: `Fail`."""
    timeout: timedelta | None = None
    """Whole seconds, from 1 to 30. Default: 10."""

    def __post_init__(self) -> None:
        if not {*(self.operations or ())} <= {*get_args(Operation)}:
            raise TypeError(f"the `operations` of `{self.name}` must be a list of some of {get_args(Operation)}")

    def _operations(self) -> Sequence[Operation]:
        return _WRITES if self.operations is None else self.operations

    def _document(self) -> Object:
        plural = "*" if self.kind.kind == "*" else self.kind.plural
        suffix = f"/{self.subresource}" if self.subresource else ""
        rule = {
            "apiGroups": [self.kind.group],
            "apiVersions": [self.kind.version],
            "resources" if plural else "kinds": [(plural or self.kind.kind) + suffix],
            "operations": [*self._operations()],
        }
        conditions = [{"name": name, "expression": cel} for name, cel in self.match_conditions.items()]
        return _json.document(
            {
                "name": self.name,
                "rules": [rule],
                "namespace_selector": self.namespace_selector,
                "object_selector": self.object_selector,
                "match_conditions": conditions or None,
                "failure_policy": self.failure_policy,
                "timeout": _json.duration(self.timeout),
            }
        )

    @abstractmethod
    def _admit(self, request: Object) -> Object:
        """The verdict, as the host reads it."""


@dataclass(frozen=True)
class Defaulter(Webhook):
    """A mutating webhook. `default` edits the object in place, and is not called for a delete."""

    default: Handler
    _: KW_ONLY
    reinvocation_policy: Literal["Never", "IfNeeded"] | None = None
    """Whether it is called again if a later webhook changes the object. Default: `Never`."""

    def _document(self) -> Object:
        own = {"type": "Mutating", "reinvocation_policy": self.reinvocation_policy}
        return super()._document() | _json.document(own)

    def _admit(self, request: Object) -> Object:
        admission, obj = Admission(request), request.get("object")
        if obj is None:
            return admission._verdict()
        before = _json.encode(obj)
        default: Callable[[Object, Admission], object] = self.default
        expect_nothing(default(obj, admission), f"the defaulter `{self.name}`", "nothing, and edit the object")
        verdict = admission._verdict()
        # Encoding is native code, so it tells much sooner than a diff that nothing has changed.
        if verdict["allowed"] and (after := _json.encode(obj)) != before:
            given = _json.decode(before)
            if patch := _merge_patch.diff(given, _json.decode(after)):
                verdict["object"] = _merge_patch.merge(given, patch)
        return verdict


@dataclass(frozen=True)
class Validator(Webhook):
    """A validating webhook. `validate` gets the new object, and `validate_delete` the one to be deleted."""

    validate: Handler | None = None
    _: KW_ONLY
    validate_delete: Handler | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        operations = {*self._operations()}
        if not operations:
            raise TypeError(f"the validator `{self.name}` needs a function, and an operation to call it for")
        # Either mismatch would let requests through unchecked.
        if ("DELETE" in operations) != (self.validate_delete is not None):
            raise TypeError(f"the validator `{self.name}` needs both DELETE and `validate_delete`, or neither")
        if bool(operations - {"DELETE"}) != (self.validate is not None):
            raise TypeError(f"the validator `{self.name}` needs both `validate` and an operation for it, or neither")

    def _operations(self) -> Sequence[Operation]:
        if self.operations is not None:
            return self.operations
        writes = _WRITES if self.validate else ()
        return (*writes, "DELETE") if self.validate_delete else writes

    def _document(self) -> Object:
        return super()._document() | {"type": "Validating"}

    def _admit(self, request: Object) -> Object:
        admission = Admission(request)
        is_delete = admission.operation == "DELETE"
        if validate := self.validate_delete if is_delete else self.validate:
            returned = validate(request["oldObject" if is_delete else "object"], admission)
            expect_nothing(returned, f"the validator `{self.name}`", "nothing, and call `deny` or `invalid` to deny")
        return admission._verdict()
