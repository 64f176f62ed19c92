"""Tracebacks that name the project's files and quote their lines, although a plugin has no files."""

import linecache
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from . import layout

_NAMES = {layout.SDK: "sdk/", layout.PROJECT: "src/", layout.DEPENDENCIES: "", layout.STANDARD_LIBRARY: ""}
_MAX_FRAMES = 25


def remember_sources() -> None:
    for path in Path(layout.PROJECT).rglob("*.py"):
        lines = linecache.getlines(str(path))
        # With no modification time, linecache never looks for the file again.
        linecache.cache[str(path)] = (0, None, lines, str(path))


def headline(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def of(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((layout.SDK, layout.STANDARD_LIBRARY, "<frozen")):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames, limit=-_MAX_FRAMES))
    for mount, name in _NAMES.items():
        text = text.replace(f'File "{mount}', f'File "{name}')
    return text.rstrip()


def fail_build(error: BaseException) -> NoReturn:
    """Prints between marks, for `build.py` to pick out of componentize-py's own report."""
    print(f"<kubegraft>{of(error)}</kubegraft>", file=sys.stderr)
    raise RuntimeError("the plugin could not be imported") from None
