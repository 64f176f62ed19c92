"""A running plugin has no files, so whatever it will import must be imported while building."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from . import layout

ADVICE = "import it at the top of a file, or list it in `preload` under [tool.kubegraft] in pyproject.toml"

# What the interpreter and the standard library import only on first use.
_STANDARD = (
    "_pylong",
    "_strptime",
    "copy",
    "encodings.ascii",
    "encodings.idna",
    "encodings.latin_1",
    "encodings.raw_unicode_escape",
    "encodings.unicode_escape",
    "encodings.utf_8_sig",
    "encodings.utf_16",
    "encodings.utf_16_be",
    "encodings.utf_16_le",
    "heapq",
    "unicodedata",
    "warnings",
)


def import_ahead(requested: Iterable[str]) -> None:
    """Imports these, and whatever an `import` within a function of the project or its dependencies names."""
    for name in (*_STANDARD, *requested):
        importlib.import_module(name)
    scanned: set[str] = set()
    while fresh := [(name, module) for name, module in sys.modules.items() if name not in scanned]:
        for name, module in fresh:
            scanned.add(name)
            for deferred in _deferred_imports(module):
                # It may be an attribute, an optional dependency, or meant for another platform.
                with suppress(Exception):
                    importlib.import_module(deferred)


def _deferred_imports(module: ModuleType) -> Iterator[str]:
    path = getattr(module, "__dict__", {}).get("__file__") or ""
    if not (path.startswith((layout.PROJECT, layout.DEPENDENCIES)) and path.endswith(".py")):
        return
    tree = ast.parse(Path(path).read_bytes())
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for node in ast.walk(function):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
                    yield source
                    yield from (f"{source}.{alias.name}" for alias in node.names)
