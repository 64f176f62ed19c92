"""Label and field selectors."""

import re
from collections.abc import Callable
from typing import Any

from ..errors import ApiError
from ..names import Object

_TERM = re.compile(r"(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([^,\s]*)|\s(in|notin)\s*\((.*)\))?")


def selects(obj: Object, options: Object) -> bool:
    """Whether a list with these options includes the object."""
    metadata = obj["metadata"]
    owners = [reference["uid"] for reference in metadata.get("ownerReferences", [])]
    return (
        _matches(options.get("labelSelector", ""), metadata.get("labels", {}).get)
        and _matches(options.get("fieldSelector", ""), lambda path: _field(obj, path))
        and ("ownerUid" not in options or options["ownerUid"] in owners)
    )


def _field(value: Any, path: str) -> str:
    for name in path.split("."):
        value = value.get(name, "") if isinstance(value, dict) else ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _matches(selector: str, lookup: Callable[[str], str | None]) -> bool:
    return all(_holds(term.strip(), lookup) for term in re.findall(r"(?:[^,(]|\([^)]*\))+", selector))


def _holds(term: str, lookup: Callable[[str], str | None]) -> bool:
    if (parsed := _TERM.fullmatch(term)) is None:
        raise ApiError(400, "BadRequest", f"`{term}` is not a selector")
    negation, name, comparison, value, membership, values = parsed.groups()
    actual = lookup(name)
    if comparison:
        return bool((actual == value) != (comparison == "!="))
    if membership:
        return bool((actual in [each.strip() for each in values.split(",")]) == (membership == "in"))
    return (actual is None) == bool(negation)
