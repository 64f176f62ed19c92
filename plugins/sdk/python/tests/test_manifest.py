from dataclasses import dataclass
from datetime import timedelta

import pytest

import kubegraft as kg
from kubegraft import Controller, Key, Kind, Manifest, Requeue, Rule, Watch, WatchEvent, mappings
from kubegraft.kinds import DEPLOYMENT, POD
from kubegraft.testing import FakeHost

KEY = Key("ns", "a")


def deployments(reconcile=lambda key: None, name="main", **settings):
    return Controller(name, Watch(DEPLOYMENT), reconcile, **settings)


def test_a_watch_brings_its_rights_and_its_cluster():
    remote = Watch(Kind("example.com/v1", "Thing"), cluster="edge", namespace="ns")
    manifest = Manifest(controllers=[deployments(watches=[remote])], rules=[Rule(DEPLOYMENT, ["patch", "get"])])
    document = manifest.document()
    reads = ["get", "list", "watch"]
    assert document["rules"] == [
        {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": [*reads, "patch"]},
        {"cluster": "edge", "namespace": "ns", "apiGroups": ["example.com"], "kinds": ["Thing"], "verbs": reads},
    ]
    assert document["capabilities"]["clusters"] == ["edge"]
    assert document["start"] is False


def test_capabilities_and_resource_names_are_spelled_as_in_the_manifest():
    capabilities = kg.Capabilities(charts=["https://charts.example"], connect=True)
    rule = Rule(POD, ["get"], resource_names=["a"])
    document = Manifest(controllers=[], rules=[rule], capabilities=capabilities).document()
    assert document["capabilities"] == {"clusters": [], "charts": ["https://charts.example"], "connect": True}
    assert document["rules"][0]["resourceNames"] == ["a"]


def test_spans_round_up_to_milliseconds():
    limits = kg.Limits(memory="128Mi", cpu_time=timedelta(microseconds=1))
    document = Manifest(controllers=[deployments(resync=timedelta(minutes=1))], limits=limits).document()
    assert document["limits"] == {"memory": "128Mi", "cpuTime": "1ms"}
    assert document["controllers"][0]["resync"] == "60000ms"


def test_any_key_and_managed_fields_are_named_only_if_used():
    plain = Manifest(controllers=[deployments()]).document()
    assert "managedFields" not in plain
    assert "anyKey" not in plain["controllers"][0]

    controller = Controller("a", None, lambda key: Requeue(), watches=[Watch(POD, map=mappings.to_self())])
    host = FakeHost(lambda: Manifest(controllers=[controller], managed_fields=True))
    document = host.manifest.document()
    assert (document["managedFields"], document["rules"][0]["resources"]) == (True, ["pods"])
    assert (document["controllers"][0].get("primary"), document["controllers"][0]["anyKey"]) == (None, True)
    assert host.reconcile(Key(None, "no object")) == Requeue()


def test_a_controller_that_nothing_wakes_is_refused():
    with pytest.raises(TypeError, match="`a` would get no keys"):
        Controller("a", None, lambda key: None, watches=[Watch(POD), Watch(POD, map=mappings.nothing())])


def test_calls_find_their_handler_by_name_and_get_the_config():
    @dataclass
    class Config:
        delay_seconds: int

    def describe(config: Config):
        pods = Watch(POD, map=mappings.router("pods", lambda event: map(Key.of, event.objects)))
        later = deployments(lambda key: Requeue(timedelta(seconds=config.delay_seconds)), "later", watches=[pods])
        return Manifest(controllers=[deployments(), later], start=lambda: kg.log.info("started"))

    host = FakeHost(describe, config={"delaySeconds": 3})
    host.start()
    assert host.logs == [("info", "started", {})]
    assert host.reconcile(KEY) is None
    assert host.reconcile(KEY, "later") == Requeue(timedelta(seconds=3))
    assert host.route("pods", WatchEvent("deleted", old={"metadata": {"namespace": "ns", "name": "a"}})) == [KEY]
    with pytest.raises(kg.Error, match="no controller `absent`"):
        host.reconcile(KEY, "absent")


async def asynchronous(key):
    pass


@pytest.mark.parametrize(
    ("reconcile", "message"),
    [(asynchronous, "no event loop"), (lambda key: 30, "or a Requeue"), (lambda key: Requeue(30), "a timedelta")],
)
def test_a_reconcile_that_would_be_misread_is_a_crash(reconcile, message):
    with pytest.raises(TypeError, match=message):
        FakeHost(lambda: Manifest(controllers=[deployments(reconcile)])).reconcile(KEY)


def test_describe_must_annotate_its_config():
    with pytest.raises(TypeError, match="annotated with the config's dataclass"):
        FakeHost(lambda config: Manifest(controllers=[]))
