"""Checks what a plugin's function returns, since a value that is ignored would hide a mistake."""

import inspect


def expect_nothing(value: object, what: str, expected: str) -> None:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError(f"{what} is async, and a plugin has no event loop; make it a plain function")
    if value is not None:
        raise TypeError(f"{what} returned a {type(value).__name__}; return {expected}")
