"""Structured logs. The host adds the plugin, controller, key and reconcile id."""

from collections.abc import Mapping

from ._host import Level, current


def debug(message: str, /, **fields: object) -> None:
    """Logs detail that is hidden by default."""
    _write("debug", message, fields)


def info(message: str, /, **fields: object) -> None:
    """Logs something that happened."""
    _write("info", message, fields)


def warning(message: str, /, **fields: object) -> None:
    """Logs something that may need attention."""
    _write("warn", message, fields)


def error(message: str, /, **fields: object) -> None:
    """Logs a failure. One that is raised is logged anyway."""
    _write("error", message, fields)


def _write(level: Level, message: str, fields: Mapping[str, object]) -> None:
    current().log(level, str(message), {name: str(value) for name, value in fields.items()})
