import pytest

import kubegraft as kg
from kubegraft import Api, Key, Manifest, Rule
from kubegraft.kinds import POD
from kubegraft.testing import FakeHost

KEY = Key("ns", "a")
pods = Api(POD)


def pod(name="a", **labels):
    metadata = {"namespace": "ns", "name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": name, "args": ["x"]}}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pods.patch(Key("other", "a"), {}), "patch on Pod"),
        (lambda: pods.patch(KEY, {}, subresource="status"), "patch on Pod/status"),
        (lambda: pods.apply(pod()), "create on Pod"),
        (lambda: Api(POD, kg.Cluster.named("edge")).patch(KEY, {}), "patch on Pod"),
        (lambda: Api(POD, kg.Cluster.from_kubeconfig("")).get(KEY), "connect=True"),
        (lambda: kg.events.normal(pod(), "Seen", ""), "create on Event"),
    ],
)
def test_what_no_rule_allows_is_forbidden(call, message):
    with FakeHost(lambda: Manifest(controllers=[], rules=[Rule(POD, ["patch"], namespace="ns")]), objects=[pod()]):
        pods.patch(KEY, {})
        with pytest.raises(kg.ForbiddenError, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"label_selector": "tier=web"}, "a"),
        ({"label_selector": "tier!=web"}, "bc"),
        ({"label_selector": "tier in (web, db),tier notin (db)"}, "a"),
        ({"label_selector": "!tier"}, "c"),
        ({"field_selector": "spec.nodeName=b"}, "b"),
        ({"owner_uid": "none"}, ""),
    ],
)
def test_lists_honour_selectors(host, options, names):
    for obj in (pod("a", tier="web"), pod("b", tier="db"), pod("c")):
        host.add(obj)
    assert [obj["metadata"]["name"] for obj in pods.list(**options)] == [*names]


def test_the_status_and_the_rest_are_written_apart(host):
    host.add(pod())
    both = {"spec": {"nodeName": "moved"}, "status": {"phase": "Running"}}
    obj = pods.patch(KEY, both, subresource="status")
    assert (obj["spec"]["nodeName"], obj["metadata"]["generation"]) == ("a", 1)
    obj = pods.patch(KEY, both | {"status": None})
    assert (obj["status"]["phase"], obj["metadata"]["generation"]) == ("Running", 2)
    assert pods.patch(KEY, both) == obj


def test_a_json_patch_is_all_or_nothing(host):
    host.add(pod())
    changes = [
        {"op": "add", "path": "/spec/args/-", "value": "y"},
        {"op": "replace", "path": "/spec/args/0", "value": 1},
    ]
    with pytest.raises(kg.InvalidError):
        pods.patch(KEY, [*changes, {"op": "test", "path": "/spec/nodeName", "value": "b"}], "json")
    assert pods.patch(KEY, changes, "json")["spec"]["args"] == [1, "y"]
