import pytest

from kubegraft import Error, conditions, objects


def thing(name, namespace=None):
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}", "generation": 7}
    return {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": metadata}


@pytest.mark.parametrize("namespace", ["other", None])
def test_a_namespaced_owner_owns_only_within_its_namespace(namespace):
    with pytest.raises(Error, match="Thing ns/owner can own only objects in its namespace"):
        objects.add_owner(thing("child", namespace), thing("owner", "ns"))


def test_an_owner_must_exist():
    with pytest.raises(Error, match="create it first"):
        objects.add_owner(thing("child"), {"metadata": {"name": "owner"}})


def test_a_second_controller_is_refused_and_a_second_owner_is_not():
    child, first, second = thing("child", "ns"), thing("first"), thing("second")
    objects.set_controller(child, first)
    with pytest.raises(Error, match="controlled by Thing first"):
        objects.set_controller(child, second)
    objects.add_owner(child, second)
    objects.add_owner(child, first)
    assert len(child["metadata"]["ownerReferences"]) == 2
    assert [objects.is_controlled_by(child, owner) for owner in (first, second)] == [True, False]


def test_a_reference_to_a_predecessor_is_refreshed():
    child, owner = thing("child"), thing("owner")
    objects.set_controller(child, owner)
    owner["apiVersion"], owner["metadata"]["uid"] = "example.com/v2", "successor"
    assert not objects.is_controlled_by(child, owner)
    objects.set_controller(child, owner)
    assert [reference["uid"] for reference in child["metadata"]["ownerReferences"]] == ["successor"]


def test_the_transition_time_moves_only_with_the_status():
    obj = thing("a")
    conditions.set(obj, "Ready", False, "Starting")
    ready = conditions.find(obj, "Ready")
    ready["lastTransitionTime"] = "earlier"
    conditions.set(obj, "Ready", False, "Waiting")
    assert (ready["lastTransitionTime"], ready["reason"], ready["observedGeneration"]) == ("earlier", "Waiting", 7)
    conditions.set(obj, "Ready", True, "Running")
    assert conditions.is_true(obj, "Ready")
    assert ready["lastTransitionTime"].endswith("Z")
    conditions.remove(obj, "Ready")
    assert obj["status"]["conditions"] == []


def test_a_long_message_is_cut_between_characters():
    obj = thing("a")
    conditions.set(obj, "Ready", None, "Failed", "€" * 20_000)
    assert conditions.find(obj, "Ready")["message"] == "€" * 10_922


def test_a_status_spelt_as_text_is_refused():
    with pytest.raises(TypeError, match="True, False or None"):
        conditions.set(thing("a"), "Ready", "False", "Failed")
