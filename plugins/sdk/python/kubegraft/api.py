"""Reads and writes of one kind."""

import builtins
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal, Unpack, cast

from . import _dropped, _json, _merge_patch, _stored
from ._host import PatchType, Request, RequestVerb, current
from .errors import Error, NotFoundError
from .index import FieldIndex
from .names import HOME, Cluster, Key, Kind, Object
from .options import Delete, DeleteAllOf, Deletion, Get, List, Store, Write


@dataclass(frozen=True)
class Api:
    """The objects of one kind in one cluster. It holds no connection, so it can be a module's constant."""

    kind: Kind
    cluster: Cluster = HOME

    def discover(self) -> Object | None:
        """How the cluster serves the kind (`plural`, `namespaced`, `verbs`, `subresources`), if it does."""
        return cast("Object | None", self._send("discover", Key(None, ""), {}))

    def get_or_none(self, key: Key, **options: Unpack[Get]) -> Object | None:
        """The object, if it exists."""
        return cast("Object | None", self._send("get", key, options))

    def get(self, key: Key, **options: Unpack[Get]) -> Object:
        """The object, or else a `NotFoundError`."""
        obj = self.get_or_none(key, **options)
        if obj is None:
            raise NotFoundError(404, "NotFound", f'{self.kind.kind} "{key}" not found')
        return obj

    def iter(self, namespace: str | None = None, **options: Unpack[List]) -> Iterator[Object]:
        """The objects of a namespace, or of all, with one page in memory at a time."""
        return self._walk(namespace, options)

    def list(self, namespace: str | None = None, **options: Unpack[List]) -> builtins.list[Object]:
        """All that `iter` yields."""
        return [*self.iter(namespace, **options)]

    def iter_matching(
        self, index: FieldIndex, value: str, namespace: str | None = None, **options: Unpack[List]
    ) -> Iterator[Object]:
        """As `iter`, for the objects that have `value` in an index.

        If a watch covers the list, the host leaves out those that an earlier one found not to have it, and that
        have not changed since.
        """
        name = index._name_for_host(self.kind, self.cluster, metadata_only=bool(options.get("metadata_only")))
        for obj in self._walk(namespace, {**options, "index": {"name": name, "value": value}}):
            values, metadata = index._values(obj), obj["metadata"]
            # The host caches nothing of a kubeconfig's cluster, nor of an API whose objects have no versions.
            if self.cluster.kubeconfig is None and {"uid", "resourceVersion"} <= metadata.keys():
                current().indexed(name, metadata["uid"], metadata["resourceVersion"], values)
            if value in values:
                yield obj

    def list_matching(
        self, index: FieldIndex, value: str, namespace: str | None = None, **options: Unpack[List]
    ) -> builtins.list[Object]:
        """All that `iter_matching` yields."""
        return [*self.iter_matching(index, value, namespace, **options)]

    def create(self, obj: Object, **options: Unpack[Store]) -> Object:
        """Creates an object, and returns it as stored."""
        return self._store("create", obj, options)

    def update(self, obj: Object, **options: Unpack[Store]) -> Object:
        """Replaces an object, and returns it as stored. A stale `resourceVersion` is a conflict."""
        return self._store("update", obj, options)

    def patch(
        self,
        key: Key,
        patch: Object | builtins.list[Object],
        how: Literal["merge", "json", "strategic"] = "merge",
        **options: Unpack[Write],
    ) -> Object:
        """Patches an object, and returns it as stored."""
        return cast("Object", self._send("patch", key, options, patch, how))

    def apply(self, obj: Object, *, force: bool = False, **options: Unpack[Write]) -> Object:
        """Applies an object on the server. Needs `create` and `patch`.

        A field that another manager owns is a conflict, unless forced.
        """
        key, body = Key.of(obj), self._typed(obj)
        # The API server refuses an apply that has them.
        body["metadata"] = {name: field for name, field in obj.get("metadata", {}).items() if name != "managedFields"}
        return cast("Object", self._send("patch", key, {**options, "force": force}, body, "apply"))

    def delete(self, target: Key | Object, **options: Unpack[Delete]) -> bool:
        """Deletes by key, or this very object and no successor. Says whether it was still there."""
        if not isinstance(target, Key):
            if uid := target.get("metadata", {}).get("uid"):
                options["preconditions"] = {"uid": uid, **options.get("preconditions", {})}
            target = Key.of(target)
        try:
            self._send("delete", target, options)
        except NotFoundError:
            return False
        return True

    def delete_all_of(self, namespace: str | None, **options: Unpack[DeleteAllOf]) -> None:
        """Deletes each object that a live list of a namespace finds, or of all for None. Needs `list` and `delete`.

        It deletes as `delete` does, and stops at the first error.
        """
        how = {name: value for name, value in options.items() if name in Deletion.__optional_keys__}
        # A misspelt selector thus reaches the list, which the host refuses before anything is deleted.
        which = {name: value for name, value in options.items() if name not in how}
        for obj in self._walk(namespace, which | {"live": True, "metadata_only": True}):
            self.delete(obj, **cast("Delete", how))

    @contextmanager
    def edit(self, obj: Object) -> Iterator[Object]:
        """After the block, sends what has changed in `obj` as a merge patch, and refreshes `obj` from the reply.

        That is all since it was read, or for a dict that no `Api` returned, since the block began. If the
        kind has a status subresource, changes to the status stay in `obj` and wait for `edit_status`.

        Nothing is sent if nothing changed or the block raises. Other writers' changes stand; a
        change to a list, or removing a map, is a conflict if the object has changed since it was read.
        """
        with self._editing(obj, is_status=False):
            yield obj

    @contextmanager
    def edit_status(self, obj: Object) -> Iterator[Object]:
        """As `edit`, for the status, which it yields; other changes wait. Needs `patch` on that subresource.

        It is a conflict if the object has changed since it was read.
        """
        obj["status"] = obj["status"] if obj.get("status") is not None else {}
        with self._editing(obj, is_status=True):
            yield obj["status"]

    @contextmanager
    def create_or_edit(self, key: Key) -> Iterator[Object]:
        """Yields the object to `edit`, or if there is none, one with only a name, which it then creates."""
        if (obj := self.get_or_none(key)) is not None:
            with self.edit(obj):
                yield obj
        else:
            metadata = _json.document({"namespace": key.namespace, "name": key.name})
            obj = _stored.Stored(self._typed({"metadata": metadata}))
            yield obj
            waiting = self._status_apart(obj)
            _stored.refresh(obj, self.create(obj), waiting)

    def ensure_finalizer(self, obj: Object, name: str) -> None:
        """Adds a finalizer unless `obj` has it, in an `edit`. Call it before the work that the finalizer undoes."""
        with self.edit(obj):
            if name not in (finalizers := obj["metadata"].get("finalizers", [])):
                obj["metadata"]["finalizers"] = [*finalizers, name]

    def release_finalizer(self, obj: Object, name: str) -> None:
        """Removes a finalizer if `obj` has it, in an `edit`. An object that is already gone is a success."""
        with suppress(NotFoundError), self.edit(obj):
            if name in (finalizers := obj["metadata"].get("finalizers", [])):
                obj["metadata"]["finalizers"] = [other for other in finalizers if other != name]

    @contextmanager
    def _editing(self, obj: Object, *, is_status: bool) -> Iterator[None]:
        at_entry = _json.encode(obj)
        yield
        before = _stored.original(obj) or _json.decode(at_entry)
        changes = _merge_patch.diff(before, _json.clone(obj))
        patch = self._part_of(changes, is_status=is_status)
        line = _dropped.line_of(self.kind, before, patch) if patch else None
        if not patch or (line and _dropped.is_recorded(line)):
            return
        if Key.of(obj) != Key.of(before):
            raise Error(f"the edit renamed {Key.of(before)}; leave its name and namespace as they are")

        # A custom resource's status endpoint ignores a UID, so only the version keeps this from a successor.
        # A list among the changes that wait needs it too: they will go against this reply.
        lock = is_status or _merge_patch.replaces_collection(changes, before)
        names = ["uid", "resourceVersion"] if lock else ["uid"]
        guards = {name: before["metadata"][name] for name in names if name in before["metadata"]}
        options: Write = {"subresource": "status"} if is_status else {}
        reply = self.patch(Key.of(before), patch | {"metadata": patch.get("metadata", {}) | guards}, **options)
        if line and line == _dropped.line_of(self.kind, reply, patch):
            _dropped.record(line)
        waiting = {field: change for field, change in changes.items() if field not in patch}
        _stored.refresh(obj, reply, waiting)

    def _part_of(self, changes: Object, *, is_status: bool) -> Object:
        """The changes that one write can store. A status with nothing in it reports nothing."""
        patch = {field: change for field, change in changes.items() if (field, change) != ("status", {})}
        if is_status:
            return {"status": patch["status"]} if "status" in patch else {}
        apart = self._status_apart(patch)
        return {field: change for field, change in patch.items() if field not in apart}

    def _status_apart(self, fields: Object) -> Object:
        """The status of these fields, if a write of the object would ignore it."""
        is_apart = "status" in fields and "status" in (self.discover() or {}).get("subresources", [])
        return {"status": fields["status"]} if is_apart else {}

    def _walk(self, namespace: str | None, options: Mapping[str, object]) -> Iterator[Object]:
        paging = {**options}
        paging["limit"] = paging.pop("page_size", None)
        while True:
            items, paging["continue"] = self._send("list", Key(namespace, ""), paging)
            yield from items
            # Or this page would still be held while the next arrives.
            del items
            if paging["continue"] is None:
                return

    def _typed(self, obj: Object) -> Object:
        return {"apiVersion": self.kind.api_version, "kind": self.kind.kind, **obj}

    def _store(self, verb: RequestVerb, obj: Object, options: Store) -> Object:
        fields: dict[str, object] = {**options}
        if parent := options.get("parent"):
            fields["parent"] = {"apiVersion": parent.api_version, "kind": parent.kind}
        return cast("Object", self._send(verb, Key.of(obj), fields, self._typed(obj)))

    def _send(
        self, verb: RequestVerb, key: Key, options: Mapping[str, object], body: object = None, how: PatchType = "merge"
    ) -> Any:
        if not isinstance(key, Key):
            raise TypeError(f"expected Key(namespace, name) or Key.of(obj), and got a {type(key).__name__}")
        return current().send(Request(verb, self.cluster, self.kind, key, _json.document(options), body, how))
