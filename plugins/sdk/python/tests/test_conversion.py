import json

import pytest

from kubegraft import Conversion, Defaulter, Error, Kind, Manifest, Spoke
from kubegraft.testing import FakeHost

HUB = Kind("a.io/v2", "Goose")
METADATA = {"name": "a", "resourceVersion": "7", "managedFields": [{"fieldsV1": {"f:spec": {}}}], "novel": 2**63 - 1}


def goose(version, metadata=METADATA, **spec):
    return {"apiVersion": f"a.io/{version}", "kind": "Goose", "metadata": metadata, "spec": spec}


def renaming(old, new):
    return lambda obj: obj["spec"].update({new: obj["spec"].pop(old)})


def spoke(version, field):
    return Spoke(version, to_hub=renaming(field, "two"), from_hub=renaming("two", field))


def host_of(*spokes, webhooks=()):
    return FakeHost(lambda: Manifest(conversions=[Conversion(HUB, spokes)], webhooks=webhooks))


def test_spoke_to_spoke_goes_through_the_hub():
    host = host_of(spoke("v1", "one"), spoke("v3", "three"))
    assert host.manifest.document()["conversions"] == [
        {"group": "a.io", "kind": "Goose", "versions": ["v2", "v1", "v3"]}
    ]
    assert host.convert(goose("v1", one=0, other=""), "a.io/v3") == goose("v3", three=0, other="")
    host.assert_round_trip(goose("v3", three=1))


@pytest.mark.parametrize(
    "edit", [dict.clear, lambda obj: obj["metadata"].update(name="b", resourceVersion=None, annotations={})]
)
def test_the_type_and_the_metadata_are_carried_over(edit):
    given = goose("v1", METADATA | {"labels": {"a": "b"}})
    converted = host_of(Spoke("v1", to_hub=edit, from_hub=edit)).convert(given, "a.io/v2")
    assert (Kind.of(converted), json.dumps(converted["metadata"])) == (HUB, json.dumps(given["metadata"]))


def test_labels_and_annotations_may_change():
    def move(obj):
        obj["metadata"]["annotations"] = obj["metadata"].pop("labels")

    host = host_of(Spoke("v1", to_hub=move, from_hub=move))
    converted = host.convert(goose("v1", METADATA | {"labels": {"a": "b"}}), "a.io/v2")
    assert converted["metadata"] == METADATA | {"annotations": {"a": "b"}}


def test_a_round_trip_names_what_it_loses():
    host = host_of(Spoke("v1", to_hub=lambda obj: None, from_hub=lambda obj: obj["spec"].clear()))
    with pytest.raises(AssertionError, match=r"through v1 changes \{'spec': \{'two': None"):
        host.assert_round_trip(goose("v2", two=1))


def test_what_cannot_be_converted_is_refused():
    host = host_of(Spoke("v1", to_hub=lambda obj: obj, from_hub=lambda obj: None))
    with pytest.raises(Error, match=r"no spoke for a\.io/v9"):
        host.convert(goose("v2"), "a.io/v9")
    with pytest.raises(Error, match="no conversion of Duck"):
        host.convert(goose("v2") | {"kind": "Duck"}, "a.io/v1")
    with pytest.raises(TypeError, match="edit the object"):
        host.convert(goose("v1"), "a.io/v2")
    with pytest.raises(TypeError, match="a version of its own"):
        Conversion(HUB, [spoke("v2", "two")])


def test_a_webhook_gets_objects_in_its_own_version():
    def add(obj, admission):
        obj["spec"]["two"] += admission.old_object["spec"]["two"]

    host = host_of(spoke("v1", "one"), webhooks=[Defaulter("a", HUB, add)])
    assert host.admit_update(goose("v1", one=1), goose("v1", one=2)).object == goose("v1", one=3)
