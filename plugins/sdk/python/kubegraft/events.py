"""Kubernetes Events, recorded in the background. The manifest needs `Rule.events()`."""

from ._host import Severity, current
from .names import Object


def normal(regarding: Object, reason: str, note: str) -> None:
    """Records that something went as it should. `reason` is one word in CamelCase."""
    _record(regarding, "normal", reason, note)


def warning(regarding: Object, reason: str, note: str) -> None:
    """Records that something went wrong."""
    _record(regarding, "warning", reason, note)


def _record(regarding: Object, severity: Severity, reason: str, note: str) -> None:
    current().event({name: regarding[name] for name in ("apiVersion", "kind", "metadata")}, severity, reason, note)
