"""The API server's part in admission: which webhooks a request meets, in what order and in which version."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from .. import _json, kinds
from .._host import Request
from ..admission import FieldError, Operation, UserInfo
from ..names import HOME, Key, Kind, Object
from ..webhooks import Defaulter, Validator, Webhook
from ._fake import Fake

_LABELLED = Kind("testing.kubegraft.io/v1", "Labelled")


class RequestOptions(TypedDict, total=False):
    """Options of `admit_create`, `admit_update` and `admit_delete`."""

    user_info: UserInfo
    dry_run: bool
    subresource: str
    parent: Kind
    """The kind that has the subresource, when the body is of another, as a Scale or an Eviction is."""


@dataclass
class Verdict:
    """What the webhooks made of a request."""

    object: Object
    """As the defaulters left it, in the version that it was given in."""
    allowed: bool = True
    message: str = ""
    """What the first webhook to deny it gave to `deny`."""
    causes: list[FieldError] = field(default_factory=list)
    """That webhook's field errors."""
    warnings: list[str] = field(default_factory=list)


@dataclass
class Chain:
    """One request on its way through the webhooks. For a delete, `verdict.object` is the old object."""

    fake: Fake
    admit: Callable[[Webhook, Object], Object]
    convert: Callable[[Object, str], Object]
    operation: Operation
    old: Object | None
    verdict: Verdict
    options: RequestOptions

    def run(self, webhooks: Sequence[Webhook]) -> Verdict:
        called: list[Defaulter] = []
        stale: set[str] = set()
        defaulters = [webhook for webhook in webhooks if isinstance(webhook, Defaulter)]
        for is_repeat in (False, True):
            for defaulter in defaulters:
                is_due = self.verdict.allowed and (not is_repeat or defaulter.name in stale)
                if is_due and self._matches(defaulter):
                    if self._call(defaulter):
                        stale |= {earlier.name for earlier in called if earlier.reinvocation_policy == "IfNeeded"}
                    called.append(defaulter)
        if self.verdict.allowed:
            # The API server calls them all at once, so one's denial stops no other.
            for webhook in webhooks:
                if isinstance(webhook, Validator) and self._matches(webhook):
                    self._call(webhook)
        return self.verdict

    def _kind(self) -> Kind:
        return self.options.get("parent") or Kind.of(self.verdict.object)

    def _matches(self, webhook: Webhook) -> bool:
        kind, objects = self._kind(), filter(None, (self.verdict.object, self.old))
        return (
            self.operation in webhook._operations()
            and webhook.kind.group in ("*", kind.group)
            and webhook.kind.kind in ("*", kind.kind)
            and (webhook.subresource or None) in ("*", self.options.get("subresource"))
            and any(self._selects(webhook.object_selector, _labels(obj)) for obj in objects)
            and self._selects_namespace(webhook.namespace_selector)
        )

    def _selects_namespace(self, selector: str | None) -> bool:
        key = Key.of(self.verdict.object)
        if self._kind() == kinds.NAMESPACE:
            name, namespace = key.name, self.verdict.object
        elif key.namespace and selector:
            name = key.namespace
            namespace = self.fake.read(Request("get", HOME, kinds.NAMESPACE, Key(None, name))) or {}
        else:
            return True
        return self._selects(selector, _labels(namespace) | {"kubernetes.io/metadata.name": name})

    def _selects(self, selector: str | None, labels: Object) -> bool:
        """Has the fake list an object with these labels, so that the host's own parser reads the selector."""
        if not selector:
            return True
        probe = {"apiVersion": _LABELLED.api_version, "kind": _LABELLED.kind}
        seed = {"cluster": "home", "object": {"json": probe | {"metadata": {"name": "probe", "labels": labels}}}}
        self.fake.send("seed", seed)
        selected, _ = self.fake.read(Request("list", HOME, _LABELLED, Key(None, ""), {"labelSelector": selector}))
        return bool(selected)

    def _call(self, webhook: Webhook) -> bool:
        """Returns whether it changed the object."""
        verdict, answer = self.verdict, self.admit(webhook, self._request(webhook))
        verdict.warnings = [*dict.fromkeys([*verdict.warnings, *answer.get("warnings", ())])]
        if verdict.allowed and not answer["allowed"]:
            verdict.allowed, verdict.message = False, answer.get("message", "")
            verdict.causes = [FieldError(**cause) for cause in answer.get("causes", ())]
        if "object" in answer:
            verdict.object = self.convert(answer["object"], verdict.object["apiVersion"])
        return "object" in answer

    def _request(self, webhook: Webhook) -> Object:
        obj, body, key = self.verdict.object, Kind.of(self.verdict.object), Key.of(self.verdict.object)
        if body == self._kind() and webhook.kind.version != "*":
            body = Kind(f"{body.group}/{webhook.kind.version}".removeprefix("/"), body.kind)
        request = {
            "uid": "00000000-0000-0000-0000-000000000000",
            "kind": {"group": body.group, "version": body.version, "kind": body.kind},
            "operation": self.operation,
            "namespace": key.namespace,
            "name": key.name,
            "sub_resource": self.options.get("subresource"),
            "user_info": _json.clone(self.options.get("user_info", {"username": "test"})),
            "dry_run": self.options.get("dry_run", False),
            "object": None if self.operation == "DELETE" else self.convert(obj, body.api_version),
            "old_object": self.old and self.convert(self.old, body.api_version),
        }
        return _json.document(request)


def _labels(obj: Object) -> Object:
    return obj.get("metadata", {}).get("labels") or {}
