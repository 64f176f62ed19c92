"""One request to an admission webhook, and what the webhook says of it."""

from typing import Literal, NamedTuple, TypeAlias, TypedDict

from .names import Object

Operation: TypeAlias = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
Reason: TypeAlias = Literal[
    "FieldValueInvalid",
    "FieldValueRequired",
    "FieldValueForbidden",
    "FieldValueNotFound",
    "FieldValueDuplicate",
    "FieldValueNotSupported",
    "FieldValueTooLong",
    "FieldValueTooMany",
    "FieldValueTypeInvalid",
]


class UserInfo(TypedDict, total=False):
    """Who made a request."""

    username: str
    uid: str
    groups: list[str]
    extra: dict[str, list[str]]


class FieldError(NamedTuple):
    """What is wrong with one field, whose path is such as `spec.ports[0].name`."""

    field: str
    message: str
    reason: Reason = "FieldValueInvalid"


class Admission:
    """A request, which is allowed unless `deny` or a method for a field error is called. Those do not raise.

    An exception is never a denial. It means that the webhook could not decide, so its failure policy does.
    """

    def __init__(self, request: Object) -> None:
        self.request = request
        """The whole AdmissionRequest."""
        self.operation: Operation = request["operation"]
        self.namespace: str | None = request.get("namespace") or None
        self.name: str = request.get("name", "")
        """Empty while the API server has yet to generate it."""
        self.subresource: str | None = request.get("subResource") or None
        self.old_object: Object | None = request.get("oldObject")
        """The stored object, for an update or a delete."""
        self.user_info: UserInfo = request.get("userInfo", {})
        self.dry_run: bool = bool(request.get("dryRun"))
        self._denials: list[str] = []
        self._causes: list[FieldError] = []
        self._warnings: list[str] = []

    def warn(self, message: str) -> None:
        """Tells the client something, whether or not the request is allowed."""
        self._warnings.append(message)

    def deny(self, message: str) -> None:
        """Denies the request, for a reason that is no one field's."""
        self._denials.append(message)

    def invalid(self, field: str, message: str, reason: Reason = "FieldValueInvalid") -> None:
        """Denies the request for a field's value. The client is told of every such field."""
        self._causes.append(FieldError(field, message, reason))

    def required(self, field: str, message: str) -> None:
        """As `invalid`, for a field that is missing."""
        self.invalid(field, message, "FieldValueRequired")

    def forbidden(self, field: str, message: str) -> None:
        """As `invalid`, for a field that may not be set or changed."""
        self.invalid(field, message, "FieldValueForbidden")

    def not_found(self, field: str, message: str) -> None:
        """As `invalid`, for a field that names something that does not exist."""
        self.invalid(field, message, "FieldValueNotFound")

    def _verdict(self) -> Object:
        details = {
            "message": "; ".join(self._denials),
            "causes": [cause._asdict() for cause in self._causes],
            "warnings": self._warnings,
        }
        return {"allowed": not (self._denials or self._causes)} | {key: it for key, it in details.items() if it}
