"""Runs a plugin natively against an in-memory host, for unit tests.

The `kubegraft` program holds the cluster, so it must be on `PATH`, or its path in the variable `KUBEGRAFT`.
"""

from .._host import Request
from ._admission import Verdict
from .host import Event, FakeHost, LogLine, Measurement

__all__ = ["Event", "FakeHost", "LogLine", "Measurement", "Request", "Verdict"]
