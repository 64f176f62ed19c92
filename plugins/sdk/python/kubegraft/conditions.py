"""Status conditions, as `metav1.Condition` defines them."""

from datetime import UTC, datetime

from .names import Object

_MAX_MESSAGE_BYTES = 32768


def find(obj: Object, type_: str) -> Object | None:
    """The object's condition of this type."""
    conditions: list[Object] = (obj.get("status") or {}).get("conditions") or []
    return next((condition for condition in conditions if condition["type"] == type_), None)


def is_true(obj: Object, type_: str) -> bool:
    """Whether the condition is there, with the status `True`."""
    return (find(obj, type_) or {}).get("status") == "True"


def set(obj: Object, type_: str, holds: bool | None, reason: str, message: str = "") -> None:
    """Records a condition for the object's generation. `holds` is None for unknown; `reason` is in CamelCase.

    `lastTransitionTime` moves only when the status does, so repeating it causes no write.
    """
    # The string "False" is truthy.
    if not isinstance(holds, bool | None):
        raise TypeError("`holds` is True, False or None")
    condition = find(obj, type_)
    if condition is None:
        condition = {"type": type_}
        obj.setdefault("status", {}).setdefault("conditions", []).append(condition)
    status = "Unknown" if holds is None else str(holds)
    if condition.get("status") != status:
        condition["lastTransitionTime"] = datetime.now(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    message = message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    condition.update(status=status, reason=reason, message=message)
    if "generation" in obj["metadata"]:
        condition["observedGeneration"] = obj["metadata"]["generation"]


def remove(obj: Object, type_: str) -> None:
    """Removes the condition of this type, if it is there."""
    if (condition := find(obj, type_)) is not None:
        obj["status"]["conditions"].remove(condition)
