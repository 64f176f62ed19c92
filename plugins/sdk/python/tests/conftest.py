import pytest

from kubegraft import Controller, Kind, Manifest, Rule, Watch
from kubegraft.testing import FakeHost


@pytest.fixture
def host():
    """A host whose plugin may do anything, and which is in force for the whole test."""
    anything = Kind("*/*", "*")
    manifest = Manifest(
        controllers=[Controller("idle", Watch(anything), lambda key: None)],
        rules=[Rule(anything, ["*"]), Rule(anything, ["*"], subresource="status")],
    )
    host = FakeHost(lambda: manifest)
    with host:
        yield host
