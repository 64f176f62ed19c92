"""The keyword arguments of `Api`'s methods."""

from typing import Literal, TypedDict

from .names import Kind


class Read(TypedDict, total=False):
    """Options of any read."""

    live: bool
    """Asks the API server even if the cache could answer."""
    metadata_only: bool


class Get(Read, total=False):
    """Options of `get` and `get_or_none`."""

    subresource: str


class Selection(TypedDict, total=False):
    """Which objects to go through."""

    label_selector: str
    field_selector: str
    owner_uid: str
    """Only objects with an owner reference to this UID."""
    page_size: int
    """The most objects in one request. Default: 500."""


class List(Read, Selection, total=False):
    """Options of `list`, `iter`, `list_matching` and `iter_matching`."""


class Write(TypedDict, total=False):
    """Options of `patch` and `apply`."""

    subresource: str
    field_manager: str
    """Who owns the written fields. Default: the name that the plugin runs under."""
    field_validation: Literal["Ignore", "Warn", "Strict"]
    dry_run: bool


class Store(Write, total=False):
    """Options of `create` and `update`."""

    parent: Kind
    """The kind that has the subresource, when the body is of another, as a Scale or an Eviction is."""


class Deletion(TypedDict, total=False):
    """Options of any delete."""

    propagation_policy: Literal["Orphan", "Background", "Foreground"]
    """What happens to its dependents. Default: `Background`, as for kubectl."""
    grace_period_seconds: int
    dry_run: bool


class Delete(Deletion, total=False):
    """Options of `delete`."""

    preconditions: dict[str, str]
    """`uid`, `resourceVersion` or both."""


class DeleteAllOf(Selection, Deletion, total=False):
    """Options of `delete_all_of`."""
