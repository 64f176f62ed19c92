"""Field indexes, deleting by a selector, managed fields and discovery."""

from unittest.mock import patch

import pytest

import kubegraft as kg
from kubegraft import Api, ApiError, FieldIndex, Key, discovery

BY_USER = FieldIndex("user", lambda thing: thing.get("users", []))
THING = kg.Kind("example.com/v1", "Thing")
things = Api(THING)


def add(host, namespace, name, *users, **metadata):
    metadata |= {"namespace": namespace, "name": name, "labels": {"name": name}}
    return host.add({"apiVersion": THING.api_version, "kind": THING.kind, "metadata": metadata, "users": [*users]})


def test_an_index_finds_any_of_an_objects_values_and_follows_a_write(host):
    def used_by_bo():
        return [Key.of(obj).name for obj in things.list_matching(BY_USER, "bo", "a", page_size=1)]

    add(host, "a", "both", "al", None, "bo")
    add(host, "b", "elsewhere", "bo")
    blank = add(host, "a", "blank")
    assert used_by_bo() == ["both"]
    with things.edit(blank):
        blank["users"] = ["bo"]
    assert used_by_bo() == ["blank", "both"]


def test_an_index_tells_the_host_of_what_does_not_match(host):
    metadata = add(host, "a", "b", "al")["metadata"]
    with patch.object(host, "send", wraps=host.send) as send, patch.object(host, "indexed") as indexed:
        assert things.list_matching(BY_USER, "bo") == []
    lookup = send.call_args.args[0].options["index"]
    assert lookup["value"] == "bo"
    indexed.assert_called_once_with(lookup["name"], metadata["uid"], metadata["resourceVersion"], ["al"])


def test_metadata_has_values_of_its_own_but_two_indexes_of_one_name_fail_the_test(host):
    add(host, "a", "b", "al")
    assert len(things.list_matching(BY_USER, "al")) == 1
    assert things.list_matching(BY_USER, "al", metadata_only=True) == []
    with pytest.raises(AssertionError, match="the index user"):
        things.list_matching(FieldIndex("user", lambda obj: []), "al")


@pytest.mark.parametrize("values", ["al", [1], None])
def test_values_that_would_be_misread_are_a_crash(host, values):
    add(host, "a", "b")
    with pytest.raises(TypeError, match="a list of strings"):
        things.list_matching(FieldIndex("odd", lambda obj: values), "a")


def test_delete_all_of_keeps_to_its_selectors_and_ignores_only_what_is_gone(host):
    for key in ["a/gone", "a/kept", "a/one", "a/two", "b/one"]:
        add(host, *key.split("/"))
    host.fail_next("delete", THING, ApiError.of(409, "Conflict", "a successor"))
    with pytest.raises(kg.ConflictError):
        things.delete_all_of("a")
    with pytest.raises(ApiError, match="labelSelecter"):
        things.delete_all_of("a", label_selecter="name!=kept")
    host.fail_next("delete", THING, ApiError.of(404, "NotFound", "gone"))
    things.delete_all_of("a", label_selector="name!=kept", page_size=2)
    assert [str(write.key) for write in host.writes] == ["a/one", "a/two"]


def test_delete_all_of_lists_live_and_deletes_each_by_its_own_uid(host):
    uids = [add(host, "a", name)["metadata"]["uid"] for name in "bc"]
    with patch.object(host, "send", wraps=host.send) as send:
        things.delete_all_of(None, propagation_policy="Orphan")
    assert [call.args[0].options for call in send.call_args_list] == [
        {"live": True, "metadataOnly": True},
        *({"propagationPolicy": "Orphan", "preconditions": {"uid": uid}} for uid in uids),
    ]


def test_managed_fields_are_left_out_of_an_edit_and_an_apply(host):
    entries = [{"manager": "them", "fieldsV1": {"f:users": {}}}]
    obj = things.get(Key.of(add(host, "a", "b", managedFields=entries)))
    with things.edit(obj):
        obj["users"] = ["al"]
    things.apply(obj)
    assert obj["metadata"]["managedFields"] == entries
    assert ["managedFields" in write.body["metadata"] for write in host.writes] == [False, False]


def test_discovery_reads_the_document_at_each_path(host):
    with pytest.raises(AssertionError, match="no discovery document at /version"):
        discovery.server_version()
    host.set_discovery("/version", {"gitVersion": "v1.34.3"})
    host.set_discovery("/apis", {"groups": [{"name": "apps"}]})
    host.set_discovery("/api/v1", {"resources": [{"name": "pods"}]})
    host.set_discovery("/apis/a.io/v1", None)
    assert discovery.server_version()["gitVersion"] == "v1.34.3"
    assert [group["name"] for group in discovery.server_groups()] == ["", "apps"]
    assert discovery.server_resources("v1") == [{"name": "pods"}]
    assert discovery.server_resources("a.io/v1") is None
