"""Questions about an object's metadata, and owner references that the garbage collector will honour."""

from .errors import Error
from .names import Key, Kind, Object


def is_deleting(obj: Object) -> bool:
    """Whether the object was deleted, and lingers for its finalizers."""
    return obj["metadata"].get("deletionTimestamp") is not None


def is_controlled_by(obj: Object, owner: Object) -> bool:
    """Whether this very `owner`, and no predecessor of its name, controls the object."""
    references = obj["metadata"].get("ownerReferences", [])
    return any(other.get("controller") and other["uid"] == owner["metadata"].get("uid") for other in references)


def add_owner(obj: Object, owner: Object) -> None:
    """Has the object deleted once `owner` and its other owners are gone."""
    _link(obj, owner, controls=False)


def set_controller(obj: Object, owner: Object) -> None:
    """As `add_owner`, for the one owner that manages the object."""
    _link(obj, owner, controls=True)


def _link(obj: Object, owner: Object, *, controls: bool) -> None:
    key, uid = Key.of(owner), owner.get("metadata", {}).get("uid")
    if not uid:
        raise Error(f"the owner {key} has no UID; create it first, and use the object that is returned")
    # The collector looks for an owner in the child's namespace, and deletes a child that has none there.
    if key.namespace and key.namespace != Key.of(obj).namespace:
        raise Error(
            f"{owner['kind']} {key} can own only objects in its namespace; "
            "link others to it by a label, and delete them under a finalizer"
        )

    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": key.name, "uid": uid}
    references = obj.setdefault("metadata", {}).setdefault("ownerReferences", [])
    if controls:
        reference |= {"controller": True, "blockOwnerDeletion": True}
        for other in references:
            if other.get("controller") and _identity(other) != _identity(reference):
                raise Error(f"{Key.of(obj)} is already controlled by {other['kind']} {other['name']}")
    for other in references:
        if _identity(other) == _identity(reference):
            other.update(reference)
            return
    references.append(reference)


def _identity(reference: Object) -> tuple[str, str, str]:
    return Kind(reference["apiVersion"], reference["kind"]).group, reference["kind"], reference["name"]
