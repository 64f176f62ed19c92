"""Checks a request against a manifest's rules, as the host does."""

from .._host import Request
from ..errors import ForbiddenError
from ..manifest import Manifest, Rule
from ..names import Kind


def check(manifest: Manifest, request: Request) -> None:
    """Raises the `ForbiddenError` that a missing rule would cause."""
    if request.cluster.kubeconfig is not None:
        if not manifest.capabilities.connect:
            raise ForbiddenError(403, "Forbidden", "the manifest needs `Capabilities(connect=True)`")
        return
    subresource = request.options.get("subresource")
    for verb in _verbs(request):
        if not any(_allows(rule, verb, request) for rule in manifest.all_rules()):
            target = request.kind.kind + (f"/{subresource}" if subresource else "")
            raise ForbiddenError(403, "Forbidden", f"no rule of the manifest allows {verb} on {target}")


def _verbs(request: Request) -> list[str]:
    if request.verb == "discover":
        return []
    is_upsert = request.verb == "update" or request.patch_type == "apply"
    if is_upsert and "subresource" not in request.options and not request.body.get("metadata", {}).get("uid"):
        return [request.verb, "create"]
    return [request.verb]


def _allows(rule: Rule, verb: str, request: Request) -> bool:
    parent = request.options.get("parent")
    kind = Kind(parent["apiVersion"], parent["kind"]) if parent else request.kind
    name = request.key.name or request.options.get("fieldSelector", "").removeprefix("metadata.name=")
    return (
        (verb in rule.verbs or "*" in rule.verbs)
        and rule.cluster == request.cluster.name
        and rule.kind.group in (kind.group, "*")
        and rule.kind.kind in (kind.kind, "*")
        and rule.subresource == request.options.get("subresource")
        and rule.namespace in (None, request.key.namespace)
        and (not rule.resource_names or (verb != "create" and name in rule.resource_names))
    )
