"""Helm releases. The manifest must list the repository, and its rules must cover what Helm touches."""

from ._host import current
from .names import HOME, Cluster, Key, Object


def status(release: Key, *, cluster: Cluster = HOME) -> Object | None:
    """The latest revision, if there is such a release. It runs no Helm."""
    return current().release_status(cluster, release)


def install(
    release: Key, *, repo: str, name: str, version: str, values: Object | None = None, cluster: Cluster = HOME
) -> Object:
    """Installs or upgrades, and returns the new revision. Each call makes one, so ask for the `status` first."""
    return current().release_install(
        cluster, release, {"repo": repo, "name": name, "version": version, "values": values or {}}
    )


def uninstall(release: Key, *, cluster: Cluster = HOME) -> None:
    """Removes a release, if there is one."""
    current().release_uninstall(cluster, release)
