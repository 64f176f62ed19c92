"""The failures that a plugin expects. Any other exception is a crash."""

from .names import Object


class Error(Exception):
    """Fails the call, which is tried again after a delay that doubles each time."""


class TerminalError(Error):
    """Fails the call in a way that retrying cannot fix: the key waits until something changes."""


class ApiError(Error):
    """A refusal by the API server or the host: a Kubernetes Status.

    `code` is 0 if no server answered, and a write may then still have landed.
    """

    def __init__(self, code: int, reason: str, message: str, details: Object | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.details = details

    @staticmethod
    def of(code: int, reason: str, message: str, details: Object | None = None) -> "ApiError":
        """The error for a Status, of the most specific class."""
        specific = _BY_REASON.get(reason) or _BY_CODE.get(code, ApiError)
        return specific(code, reason, message, details)


class NotFoundError(ApiError):
    """The object does not exist."""


class KindNotServedError(ApiError):
    """The cluster does not serve the kind, as when its CRD is missing."""


class AlreadyExistsError(ApiError):
    """The name to create is taken."""


class ConflictError(ApiError):
    """The object changed since it was read, or another manager owns an applied field."""


class ForbiddenError(ApiError):
    """The manifest, RBAC or an admission check does not allow it."""


class InvalidError(ApiError):
    """The object failed validation."""


_BY_REASON: dict[str, type[ApiError]] = {"KindNotServed": KindNotServedError, "AlreadyExists": AlreadyExistsError}
_BY_CODE: dict[int, type[ApiError]] = {403: ForbiddenError, 404: NotFoundError, 409: ConflictError, 422: InvalidError}


def explain(error: BaseException) -> str:
    """Words an error as `context: context: cause`, following `raise ... from`."""
    messages: list[str] = []
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        message = str(cause) or type(cause).__name__
        if not (messages and messages[-1].endswith(message)):
            messages.append(message)
        cause = cause.__cause__
    return ": ".join(messages)
