"""What a plugin watches, what it may do, and which of its functions to call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Literal, Self, TypeAlias

from . import _json, kinds
from .conversion import Conversion
from .filters import Filter
from .mappings import Mapping
from .metrics import Metric
from .names import Key, Kind, Object
from .webhooks import Webhook

Verb: TypeAlias = Literal[
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
    "bind",
    "escalate",
    "use",
    "approve",
    "sign",
    "attest",
    "impersonate",
    "*",
]


@dataclass(frozen=True)
class Requeue:
    """Returned by a reconcile to run again: after a delay, or else with backoff."""

    after: timedelta | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.after, timedelta | None):
            raise TypeError("`after` must be a timedelta, such as timedelta(seconds=30)")


@dataclass(frozen=True)
class Rule:
    """A right that the plugin asks for. By default it holds in every namespace of the home cluster."""

    kind: Kind
    verbs: Sequence[Verb]
    _: KW_ONLY
    subresource: str | None = None
    namespace: str | None = None
    resource_names: Sequence[str] | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.verbs, str):
            raise TypeError(f"`verbs` must be a list, such as [{self.verbs!r}]")

    @classmethod
    def events(cls, *, namespace: str | None = None) -> Self:
        """Allows recording Events."""
        return cls(kinds.EVENT, ["create", "patch"], namespace=namespace)

    def _target(self) -> Object:
        suffix = f"/{self.subresource}" if self.subresource else ""
        return _json.document(
            {
                "cluster": self.cluster,
                "namespace": self.namespace,
                "api_groups": [self.kind.group],
                "resources" if self.kind.plural else "kinds": [(self.kind.plural or self.kind.kind) + suffix],
                "resource_names": self.resource_names,
            }
        )


@dataclass(frozen=True)
class Watch:
    """Objects to cache, and the keys that their changes wake. It brings `get`, `list` and `watch` on them."""

    kind: Kind
    _: KW_ONLY
    map: Mapping | None = None
    filters: Sequence[Filter] = ()
    namespace: str | None = None
    label_selector: str | None = None
    field_selector: str | None = None
    metadata_only: bool = False
    optional: bool = False
    """Lets the plugin run while the cluster does not serve the kind."""
    track_reads: bool = True
    """Whether an event also wakes the keys whose last reconcile read that object."""
    cluster: str | None = None

    def _document(self) -> Object:
        return _json.document(vars(self) | _type_of(self.kind) | {"map": self.map and self.map.document})


@dataclass(frozen=True)
class Controller:
    """One reconcile loop, whose keys name the objects of `primary`."""

    name: str
    primary: Watch | None
    """With None, the keys are whatever `watches` map to, and need not name an object."""
    reconcile: Callable[[Key], Requeue | None]
    _: KW_ONLY
    watches: Sequence[Watch] = ()
    workers: int | None = None
    resync: timedelta | None = None
    """How often to reconcile every key although nothing changed."""

    def __post_init__(self) -> None:
        are_mapped = (watch.map and watch.map.document["type"] != "none" for watch in self.watches)
        if self.primary is None and not any(are_mapped):
            raise TypeError(f"the controller `{self.name}` would get no keys; give it a primary, or a mapped watch")

    def _document(self) -> Object:
        return _json.document(
            {
                "name": self.name,
                **({"any_key": True} if self.primary is None else {"primary": self.primary._document()}),
                "watches": [watch._document() for watch in self.watches],
                "workers": self.workers,
                "resync": _json.duration(self.resync),
            }
        )


@dataclass(frozen=True)
class Finalizer:
    """A finalizer that the plugin adds, so that an operator can find it after removing the plugin."""

    name: str
    kind: Kind
    cluster: str | None = None


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What the operator must grant. A cluster that a watch or a rule names is requested by that."""

    charts: Sequence[str] = ()
    """The Helm repositories that the plugin installs from."""
    connect: bool = False
    """Whether it uses `Cluster.from_kubeconfig`."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What the plugin needs, where the host's defaults won't do. Sizes are such as `128Mi`."""

    memory: str | None = None
    state: str | None = None
    cpu_time: timedelta | None = None
    timeout: timedelta | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Everything that a plugin watches and asks for. The host refuses whatever is not in it."""

    controllers: Sequence[Controller] = ()
    webhooks: Sequence[Webhook] = ()
    """Its `Defaulter`s and `Validator`s."""
    conversions: Sequence[Conversion] = ()
    rules: Sequence[Rule] = ()
    finalizers: Sequence[Finalizer] = ()
    metrics: Sequence[Metric] = ()
    capabilities: Capabilities = Capabilities()
    limits: Limits = Limits()
    start: Callable[[], None] | None = None
    """Runs alone before each revision's first reconcile, to rebuild `state`."""
    reuse_instances: bool = False
    """Lets the host use an instance for many calls, so that globals may or may not survive a call."""
    managed_fields: bool = False
    """Keeps `metadata.managedFields` in the objects that the plugin reads, and so in the host's cache."""

    def all_watches(self) -> Iterator[Watch]:
        """The watches of every controller, primary ones included."""
        for controller in self.controllers:
            if controller.primary is not None:
                yield controller.primary
            yield from controller.watches

    def all_rules(self) -> list[Rule]:
        """The rules that the watches bring, and those given."""
        implied = (
            Rule(watch.kind, ["get", "list", "watch"], namespace=watch.namespace, cluster=watch.cluster)
            for watch in self.all_watches()
        )
        return [*implied, *self.rules]

    def document(self) -> Object:
        """The manifest as the host reads it."""
        rules = self.all_rules()
        clusters = [*dict.fromkeys(rule.cluster for rule in rules if rule.cluster)]
        spans = {"cpu_time": _json.duration(self.limits.cpu_time), "timeout": _json.duration(self.limits.timeout)}
        optional = {
            "webhooks": [webhook._document() for webhook in self.webhooks],
            "conversions": [conversion._document() for conversion in self.conversions],
            "reuseInstances": bool(self.reuse_instances),
            "managedFields": bool(self.managed_fields),
        }
        return {
            "manifestVersion": 1,
            "controllers": [controller._document() for controller in self.controllers],
            "rules": _merge(rules),
            "finalizers": [_json.document(vars(entry) | _type_of(entry.kind)) for entry in self.finalizers],
            "metrics": [metric.document() for metric in self.metrics],
            "limits": _json.document(vars(self.limits) | spans),
            "capabilities": {"clusters": clusters, **_json.document(vars(self.capabilities))},
            "start": self.start is not None,
        } | {key: value for key, value in optional.items() if value}


def _type_of(kind: Kind) -> dict[str, str]:
    return {"api_version": kind.api_version, "kind": kind.kind}


def _merge(rules: Sequence[Rule]) -> list[Object]:
    """Joins rules that differ only in their verbs, for the operator who reviews them."""
    merged: dict[bytes, Object] = {}
    for rule in rules:
        target = rule._target()
        known = merged.setdefault(_json.encode(target), target)
        known["verbs"] = [*dict.fromkeys([*known.get("verbs", ()), *rule.verbs])]
    return [*merged.values()]
