import pytest

import kubegraft as kg
from kubegraft import Key, charts, state
from kubegraft.testing import FakeHost


def test_an_update_runs_again_after_another_call_got_in_between(host):
    seen = []

    def append(items):
        if not seen:
            state.set("list", ["theirs"])
        seen.append([*items])
        items.append("ours")
        return items

    default = []
    assert state.update("list", append, default) == ["theirs", "ours"]
    assert (seen, default) == ([[], ["theirs"]], [])


def test_keys_are_found_and_removed_by_prefix(host):
    for key in ("a/2", "a/1", "b"):
        state.set(key, 2**63 - 1)
    assert state.scan("a/") == {"a/1": 2**63 - 1, "a/2": 2**63 - 1}
    state.delete_prefix("a/")
    assert (state.keys(), state.get("a/1", "absent")) == (["b"], "absent")


def test_a_measurement_needs_a_declared_metric_and_exactly_its_labels():
    sizes = kg.Histogram("sizes", "Sizes.", ["value"], buckets=[1, 10])
    with FakeHost(lambda: kg.Manifest(controllers=[], metrics=[sizes])) as host:
        sizes.observe(3, value="x")
        with pytest.raises(TypeError, match=r"has the labels \['value'\]"):
            sizes.observe(3)
        with pytest.raises(AssertionError, match="not among"):
            kg.Gauge("other", "Undeclared.").set(1)
    assert host.measurements == [("sizes", {"value": "x"}, 3.0)]
    assert sizes.document()["buckets"] == [1, 10]


def test_each_install_makes_a_revision(host):
    release = Key("ns", "web")
    for _ in range(2):
        charts.install(release, repo="https://charts.example", name="web", version="1.0.0")
    assert charts.status(release)["revision"] == 2
    charts.uninstall(release)
    assert charts.status(release) is None


def test_a_kubeconfig_stays_out_of_a_repr():
    assert "hunter2" not in repr(kg.Api(kg.kinds.POD, kg.Cluster.from_kubeconfig("token: hunter2")))
