"""The fake host."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self, Unpack, cast

from .. import _host, _json, _merge_patch
from .._host import Level, Request, RequestVerb, Severity
from .._plugin import Plugin
from ..admission import Operation
from ..errors import ApiError, Error, ForbiddenError, explain
from ..manifest import Manifest, Requeue
from ..mappings import WatchEvent
from ..names import HOME, Cluster, Key, Kind, Object
from ..webhooks import Webhook
from ._admission import Chain, RequestOptions, Verdict
from ._fake import Fake, decode, encode, objects_in, spell_kind


class Event(NamedTuple):
    """An Event that the plugin recorded."""

    regarding: Key
    severity: Severity
    reason: str
    note: str


class LogLine(NamedTuple):
    """A line that the plugin logged."""

    level: Level
    message: str
    fields: dict[str, str]


class Measurement(NamedTuple):
    """A value that the plugin gave a metric."""

    metric: str
    labels: dict[str, str]
    value: float


class FakeHost:
    """Holds objects and state in memory, and refuses what the plugin's manifest does not allow.

    A failure or a crash of the plugin reaches the test as the exception that it raised.
    """

    def __init__(
        self,
        describe: Callable[..., Manifest],
        *,
        config: Object | None = None,
        objects: Iterable[Object] = (),
        namespace: str = "default",
    ) -> None:
        self.writes: list[Request] = []
        """Each create, update, patch and delete that succeeded."""
        self.events: list[Event] = []
        self.logs: list[LogLine] = []
        self.measurements: list[Measurement] = []
        self.releases: dict[tuple[Cluster, Key], Object] = {}
        """The latest revision of each Helm release, which a test may also set."""
        self._discovery: dict[str, Object | None] = {}
        self._indexed: dict[tuple[str, str, str], set[str]] = {}
        self._plugin = Plugin(describe)
        self._config = config or {}
        self._namespace = namespace
        self._fake = Fake()
        self._failures: list[tuple[RequestVerb, Kind, ApiError]] = []
        with self:
            self.manifest = self._plugin.manifest(self._config)
        self._fake.send("setManifest", self.manifest.document())
        for rule in self.manifest.all_rules():
            if rule.kind.plural:
                self._fake.send("setPlural", {"kind": spell_kind(rule.kind), "plural": rule.kind.plural})
        for obj in objects:
            self.add(obj)

    def add(self, obj: Object, cluster: Cluster = HOME) -> Object:
        """Stores an object as it is given, over any of its name, and returns it with a UID and a version."""
        if not {"apiVersion", "kind", "metadata"} <= obj.keys():
            raise ValueError("an object needs `apiVersion`, `kind` and `metadata`")
        seed = {"cluster": self._fake.cluster(cluster), "object": {"json": obj}}
        return cast("Object", objects_in(self._fake.send("seed", seed)))

    def get(self, kind: Kind, key: Key, cluster: Cluster = HOME) -> Object | None:
        """A copy of a stored object."""
        return cast("Object | None", self._fake.read(Request("get", cluster, kind, key)))

    def fail_next(self, verb: RequestVerb, kind: Kind, error: ApiError) -> None:
        """Answers the next such request with an error, as from `ApiError.of(409, "Conflict", "stale")`."""
        self._failures.append((verb, kind, error))

    def set_discovery(self, path: str, document: Object | None) -> None:
        """Gives `discovery` the document at a path, such as `/version` or `/apis/apps/v1`.

        None means that it is not served. Asking for any other fails the test.
        """
        self._discovery[path] = _json.clone(document)

    def reconcile(self, key: Key, controller: str | None = None) -> Requeue | None:
        """Runs one reconcile, by default of the first controller."""
        name = controller or self.manifest.controllers[0].name
        with self:
            return self._plugin.reconcile(self._config, name, key)

    def route(self, router: str, event: WatchEvent) -> list[Key]:
        """Runs a router."""
        with self:
            return self._plugin.route(self._config, router, event)

    def start(self) -> None:
        """Runs the manifest's `start`."""
        with self:
            self._plugin.start(self._config)

    def admit_create(self, obj: Object, **options: Unpack[RequestOptions]) -> Verdict:
        """Runs the defaulters that match and then the validators, as the API server would, but stores nothing.

        Every match condition counts as true.
        """
        return self._admit("CREATE", None, obj, options)

    def admit_update(self, old: Object, new: Object, **options: Unpack[RequestOptions]) -> Verdict:
        """As `admit_create`, for an update."""
        return self._admit("UPDATE", old, new, options)

    def admit_delete(self, obj: Object, **options: Unpack[RequestOptions]) -> Verdict:
        """As `admit_create`, for a delete."""
        return self._admit("DELETE", obj, obj, options)

    def convert(self, obj: Object, api_version: str) -> Object:
        """A copy of the object in another version, such as `example.com/v2`."""
        with self._as_webhook():
            [converted] = self._plugin.convert(self._config, [_json.clone(obj)], api_version)
        return cast("Object", _json.clone(converted))

    def assert_round_trip(self, obj: Object) -> None:
        """Fails unless the object comes back the same from each other version of its kind."""
        kind, given = Kind.of(obj), _json.clone(obj)
        versions = [version for each in self.manifest.conversions if each._is_for(kind) for version in each._versions()]
        if not versions:
            raise AssertionError(f"the manifest has no conversion of {kind.kind}.{kind.group}")
        for version in versions:
            back = self.convert(self.convert(given, f"{kind.group}/{version}"), kind.api_version)
            if not _merge_patch.same(given, back):
                raise AssertionError(f"a round trip through {version} changes {_merge_patch.diff(given, back)}")

    def _admit(self, operation: Operation, old: Object | None, obj: Object, options: RequestOptions) -> Verdict:
        verdict = Verdict(_json.clone(obj))
        chain = Chain(self._fake, self._call_webhook, self._in_version, operation, old, verdict, options)
        return chain.run(self.manifest.webhooks)

    def _call_webhook(self, webhook: Webhook, request: Object) -> Object:
        try:
            with self._as_webhook():
                return cast("Object", _json.clone(self._plugin.admit(self._config, webhook.name, request)))
        except Error as error:
            if webhook.failure_policy != "Ignore":
                raise
            self.log("error", explain(error), {"webhook": webhook.name})
            return {"allowed": True}

    def _in_version(self, obj: Object, api_version: str) -> Object:
        """Without a conversion only `apiVersion` changes, as for a CRD that has none."""
        if any(conversion._is_for(Kind.of(obj)) for conversion in self.manifest.conversions):
            return self.convert(obj, api_version)
        return cast("Object", _json.clone(obj | {"apiVersion": api_version}))

    @contextmanager
    def _as_webhook(self) -> Iterator[None]:
        self._fake.is_in_webhook = True
        try:
            with self:
                yield
        finally:
            self._fake.is_in_webhook = False

    def __enter__(self) -> Self:
        """Lets the block's own code use the SDK."""
        _host.enter(self)
        return self

    def __exit__(self, *_: object) -> None:
        _host.leave()

    # The rest is the SDK's side: see `_host.Host`.

    def send(self, request: Request) -> Any:
        if request.cluster.kubeconfig is not None and not self.manifest.capabilities.connect:
            raise ForbiddenError(403, "Forbidden", "the manifest needs `Capabilities(connect=True)`")
        spelt = self._fake.spell(request)
        for index, (verb, kind, error) in enumerate(self._failures):
            if (verb, kind) == (request.verb, request.kind):
                self._fake.send("review", spelt)
                del self._failures[index]
                raise error
        if request.verb == "delete":
            # The test may have mocked the clock.
            self._fake.send("setTime", int(datetime.now(UTC).timestamp()))
        reply = objects_in(self._fake.call(request.verb, **spelt[request.verb]))
        if request.verb in ("create", "update", "patch", "delete"):
            self.writes.append(replace(request, body=_json.clone(request.body)))
        return reply

    def namespace(self) -> str:
        return self._namespace

    def plugin_name(self) -> str:
        return "plugin"

    def log(self, level: Level, message: str, fields: Mapping[str, str]) -> None:
        self.logs.append(LogLine(level, message, {**fields}))

    def event(self, regarding: Object, severity: Severity, reason: str, note: str) -> None:
        self._fake.call("event", regarding={"json": regarding}, severity=severity.title(), reason=reason, note=note)
        self.events.append(Event(Key.of(regarding), severity, reason, note))

    def measure(self, metric: str, labels: Mapping[str, str], value: float) -> None:
        if all(declared.name != metric for declared in self.manifest.metrics):
            raise AssertionError(f"the metric {metric} is not among the manifest's `metrics`")
        self.measurements.append(Measurement(metric, {**labels}, value))

    def state_get(self, key: str) -> bytes | None:
        response = self._fake.call("getState", key=key)
        return decode(response["bytes"]) if response else None

    def state_keys(self, prefix: str) -> list[str]:
        return [*self._fake.call("listState", prefix=prefix)["keys"]]

    def state_scan(self, prefix: str) -> dict[str, bytes]:
        return {key: decode(value) for key, value in self._fake.call("scanState", prefix=prefix)["entries"]}

    def state_commit(self, expected: Mapping[str, bytes | None], changes: Mapping[str, bytes | None]) -> bool:
        old, new = ([(key, encode(value)) for key, value in entries.items()] for entries in (expected, changes))
        return bool(self._fake.call("commitState", expected=old, changes=new)["committed"])

    def state_delete_prefix(self, prefix: str) -> None:
        self._fake.call("clearState", prefix=prefix)

    def release_status(self, cluster: Cluster, release: Key) -> Object | None:
        revision: Object | None = _json.clone(self.releases.get((cluster, release)))
        return revision

    def release_install(self, cluster: Cluster, release: Key, chart: Object) -> Object:
        self._refuse_in_webhook()
        last = self.releases.get((cluster, release), {"revision": 0})
        revision = {"revision": last["revision"] + 1, "status": "deployed", "appVersion": "", "description": ""}
        revision |= {"chart": chart["name"], "version": chart["version"], "values": chart["values"]}
        self.releases[cluster, release] = _json.clone(revision)
        return revision

    def release_uninstall(self, cluster: Cluster, release: Key) -> None:
        self._refuse_in_webhook()
        self.releases.pop((cluster, release), None)

    def _refuse_in_webhook(self) -> None:
        """For the releases, which the fake process does not hold."""
        if self._fake.is_in_webhook:
            raise ForbiddenError(403, "Forbidden", "a webhook can only read; write in `reconcile`")

    def generate_rsa(self, bits: int) -> bytes:
        raise NotImplementedError(f"the fake makes no key of {bits} bits; override `generate_rsa` to return yours")

    def discovery(self, path: str) -> Object | None:
        if path not in self._discovery:
            raise AssertionError(f"the fake has no discovery document at {path}; give it one with `set_discovery`")
        return cast("Object | None", _json.clone(self._discovery[path]))

    def indexed(self, index: str, uid: str, resource_version: str, values: Sequence[str]) -> None:
        # The fake leaves nothing out of a list, so it points out what would make the real host leave out a match.
        earlier = self._indexed.setdefault((index, uid, resource_version), {*values})
        if earlier != {*values}:
            raise AssertionError(
                f"the index {index} gave an unchanged object {sorted(earlier)} and then {sorted(values)}; "
                "each name needs one function of the object"
            )
