"""Runs a plugin natively against an in-memory host, for unit tests."""

from .._host import Request
from .host import Event, FakeHost, LogLine, Measurement

__all__ = ["Event", "FakeHost", "LogLine", "Measurement", "Request"]
