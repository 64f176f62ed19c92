"""Sends the records of the `logging` module to the host, with their `extra` as fields."""

import logging

from .. import _host
from . import backtrace

_OWN_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_LEVELS: tuple[tuple[int, _host.Level], ...] = (
    (logging.ERROR, "error"),
    (logging.WARNING, "warn"),
    (logging.INFO, "info"),
)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: str(value) for name, value in vars(record).items() if name not in _OWN_ATTRIBUTES}
        if record.exc_info and record.exc_info[1]:
            fields["backtrace"] = backtrace.of(record.exc_info[1])
        level: _host.Level = next((level for least, level in _LEVELS if record.levelno >= least), "debug")
        _host.current().log(level, record.getMessage(), {"logger": record.name} | fields)


def install() -> None:
    """Keeps a level that the plugin chose with `basicConfig`, and otherwise passes on INFO and above."""
    root = logging.getLogger()
    is_default = not root.handlers and root.level == logging.WARNING
    logging.basicConfig(handlers=[_Handler()], level=logging.INFO if is_default else None, force=True)
