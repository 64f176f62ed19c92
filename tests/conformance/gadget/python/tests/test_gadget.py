import pytest
from kubegraft import FieldError
from kubegraft.testing import FakeHost

from plugin import GADGET, describe


def gadget(version="v2", name="a", **spec):
    metadata = {"namespace": "team", "name": name}
    return {"apiVersion": f"{GADGET.group}/{version}", "kind": "Gadget", "metadata": metadata, "spec": spec}


@pytest.fixture
def host():
    return FakeHost(describe, config={"defaultPort": 9000, "maxReplicas": 3}, objects=[gadget(name="parent")])


@pytest.mark.parametrize(
    ("endpoint", "spec"),
    [
        ("a:80", {"host": "a", "port": 80}),
        ("[::1]:0", {"host": "[::1]", "port": 0}),
        ("a:-2147483648", {"host": "a", "port": -(2**31)}),
        (":80", {"host": "", "port": 80}),
        *((whole, {"host": whole}) for whole in ("", "80", "a:", "a:b", "a:080", "a:-0", "a:1\n", "a:2147483648")),
    ],
)
def test_an_endpoint_is_split_only_at_a_canonical_port(host, endpoint, spec):
    status = {"status": {"url": "u"}}
    old = gadget("v1", endpoint=endpoint, replicas=0) | status
    assert host.convert(old, GADGET.api_version) == gadget(**spec, replicas=0) | status
    host.assert_round_trip(old)


def test_absent_stays_absent(host):
    assert host.convert(gadget("v1"), GADGET.api_version) == gadget()
    host.assert_round_trip({key: value for key, value in gadget().items() if key != "spec"})


def test_defaults_fill_only_what_is_absent(host):
    assert host.admit_create(gadget("v1", endpoint="a")).object == gadget("v1", endpoint="a:9000", replicas=1)
    given = gadget(host="a", port=80, replicas=0, parent="parent")
    verdict = host.admit_create(given)
    assert (verdict.allowed, verdict.object) == (True, given)
    assert verdict.warnings == ["spec.port: ports below 1024 need privileges"]


def test_every_field_error_is_reported(host):
    assert host.admit_update(gadget(host="a"), gadget(port=0, replicas=4, parent="absent")).causes == [
        FieldError("spec.host", "give a host", "FieldValueRequired"),
        FieldError("spec.port", "must be from 1 to 65535"),
        FieldError("spec.replicas", "must be from 0 to 3"),
        FieldError("spec.host", "cannot change", "FieldValueForbidden"),
        FieldError("spec.parent", "there is no such Gadget", "FieldValueNotFound"),
    ]


@pytest.mark.parametrize("parent", ["absent", "", "a/b"])
def test_a_parent_is_checked_only_when_it_is_set(host, parent):
    orphan = gadget(host="a", parent=parent)
    assert not host.admit_create(orphan).allowed
    assert host.admit_update(orphan, orphan).allowed


def test_a_protected_gadget_cannot_be_deleted(host):
    assert host.admit_delete(gadget(protected=False)).allowed
    assert host.admit_delete(gadget(protected=True)).message == "it is protected; unset spec.protected first"
