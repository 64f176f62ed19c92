from datetime import timedelta

import pytest

import kubegraft as kg
from kubegraft import Api, Defaulter, FieldError, Key, Kind, Manifest, Rule, Validator
from kubegraft._plugin import Plugin
from kubegraft.kinds import DEPLOYMENT, NAMESPACE, POD
from kubegraft.testing import FakeHost


def pod(labels=None, namespace="ns", **spec):
    metadata = {"namespace": namespace, "name": "a", "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def host_of(*webhooks, objects=()):
    rules = [Rule(POD, ["*"]), Rule.events()]
    return FakeHost(lambda: Manifest(webhooks=webhooks, rules=rules), objects=objects)


def answer(default, obj):
    plugin = Plugin(lambda: Manifest(webhooks=[Defaulter("a", POD, default)]))
    return plugin.admit({}, "a", {"operation": "CREATE" if obj else "DELETE", "object": obj})


def allow(obj, admission):
    pass


def deny(obj, admission):
    admission.deny("no")


def test_the_manifest_has_webhooks_only_if_there_are_any():
    assert not Manifest().document().keys() & {"webhooks", "conversions"}
    defaulter = Defaulter(
        "a",
        DEPLOYMENT,
        allow,
        operations=["UPDATE"],
        subresource="scale",
        namespace_selector="team",
        object_selector="!skip",
        match_conditions={"real": "!request.dryRun"},
        failure_policy="Ignore",
        timeout=timedelta(seconds=3),
        reinvocation_policy="IfNeeded",
    )
    validator = Validator("b", Kind("a.io/v2", "Goose"), allow, validate_delete=allow)
    scale = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments/scale"], "operations": ["UPDATE"]}
    geese = {"apiGroups": ["a.io"], "apiVersions": ["v2"], "kinds": ["Goose"]}
    assert host_of(defaulter, validator).manifest.document()["webhooks"] == [
        {
            "name": "a",
            "type": "Mutating",
            "rules": [scale],
            "namespaceSelector": "team",
            "objectSelector": "!skip",
            "matchConditions": [{"name": "real", "expression": "!request.dryRun"}],
            "failurePolicy": "Ignore",
            "timeout": "3000ms",
            "reinvocationPolicy": "IfNeeded",
        },
        {"name": "b", "type": "Validating", "rules": [geese | {"operations": ["CREATE", "UPDATE", "DELETE"]}]},
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs a function"),
        ({"validate": allow, "operations": "CREATE"}, "must be a list"),
        ({"validate": allow, "operations": ["CREATE", "DELETE"]}, "both DELETE and"),
        ({"validate": allow, "validate_delete": allow, "operations": ["CREATE"]}, "both DELETE and"),
        ({"validate_delete": allow, "operations": ["CREATE", "DELETE"]}, "both `validate` and"),
    ],
)
def test_a_validator_that_would_skip_a_check_is_refused(settings, message):
    with pytest.raises(TypeError, match=message):
        Validator("a", POD, **settings)


def test_a_defaulter_changes_only_what_it_sets():
    kept = {"big": 2**63 - 1, "zero": 0, "empty": {}, "null": None, "list": [None, {"a": None}]}
    changed = answer(lambda obj, _: obj["spec"].update(off=False, one=True), pod(one=1, **kept))
    assert changed == {"allowed": True, "object": pod(off=False, one=True, **kept)}
    assert changed["object"]["spec"]["one"] is True


@pytest.mark.parametrize("spec", [{"a": 1, "b": [2]}, {"b": (2,), "a": 1}, {"a": 1, "b": [2], "c": None}])
def test_a_defaulter_that_changes_nothing_returns_no_object(spec):
    assert answer(lambda obj, _: obj.update(spec=spec), pod(a=1, b=[2])) == {"allowed": True}


def test_a_defaulter_is_skipped_on_delete_and_returns_no_object_with_a_denial():
    assert answer(deny, None) == {"allowed": True}
    denied = answer(lambda obj, admission: obj.clear() or admission.deny(""), pod())
    assert denied == {"allowed": False}


def test_a_validator_sees_the_defaulted_object_and_reports_every_field():
    def validate(obj, admission):
        admission.warn(f"{admission.operation} of {admission.namespace}/{admission.name}")
        admission.warn(f"by {admission.user_info['username']}, {admission.dry_run}")
        admission.invalid("spec.a", f"{admission.old_object['spec']['a']} to {obj['spec']['a']}")
        admission.required("spec.b", "give it")

    host = host_of(Validator("v", POD, validate), Defaulter("d", POD, lambda obj, _: obj["spec"].update(a=2)))
    given = pod()
    verdict = host.admit_update(pod(a=1), given, user_info={"username": "ann"}, dry_run=True)
    assert (verdict.allowed, verdict.object, given) == (False, pod(a=2), pod())
    assert verdict.causes == [FieldError("spec.a", "1 to 2"), FieldError("spec.b", "give it", "FieldValueRequired")]
    assert verdict.warnings == ["UPDATE of ns/a", "by ann, True"]


def test_a_delete_is_validated_only_when_asked():
    assert host_of(Validator("a", POD, deny)).admit_delete(pod()).allowed
    host = host_of(Validator("a", POD, validate_delete=lambda obj, admission: admission.deny(obj["spec"]["why"])))
    assert host.admit_create(pod()).allowed
    assert host.admit_delete(pod(why="in use")).message == "in use"


@pytest.mark.parametrize(
    ("kind", "settings", "obj", "options", "is_called"),
    [
        (DEPLOYMENT, {}, pod(), {}, False),
        (Kind("*/*", "*"), {}, pod(), {}, True),
        (POD, {"operations": ["UPDATE"]}, pod(), {}, False),
        (POD, {}, pod(), {"subresource": "status"}, False),
        (POD, {"subresource": "status"}, pod(), {}, False),
        (DEPLOYMENT, {"subresource": "scale"}, pod(), {"subresource": "scale", "parent": DEPLOYMENT}, True),
        (POD, {"object_selector": "tier in (web)"}, pod({"tier": "web"}), {}, True),
        (POD, {"object_selector": "tier in (web)"}, pod({"tier": "db"}), {}, False),
        (POD, {"namespace_selector": "team"}, pod(), {}, True),
        (POD, {"namespace_selector": "team"}, pod(namespace="other"), {}, False),
        (POD, {"namespace_selector": "kubernetes.io/metadata.name=other"}, pod(namespace="other"), {}, True),
        (POD, {"namespace_selector": "team"}, pod(namespace=None), {}, True),
        (NAMESPACE, {"namespace_selector": "team"}, pod(namespace=None) | {"kind": "Namespace"}, {}, False),
    ],
)
def test_a_webhook_is_called_only_for_what_it_matches(kind, settings, obj, options, is_called):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ns", "labels": {"team": "a"}}}
    host = host_of(Validator("a", kind, deny, **settings), objects=[namespace])
    assert host.admit_create(obj, **options).allowed != is_called


def test_removing_a_label_does_not_escape_the_object_selector():
    assert not host_of(Validator("a", POD, deny, object_selector="a")).admit_update(pod({"a": "b"}), pod()).allowed


@pytest.mark.parametrize(("policy", "calls"), [("Never", "ab"), ("IfNeeded", "aba")])
def test_a_defaulter_is_called_again_if_it_asks(policy, calls):
    def appending(name):
        return lambda obj, _: obj["spec"].update(calls=obj["spec"]["calls"] + name)

    host = host_of(Defaulter("a", POD, appending("a"), reinvocation_policy=policy), Defaulter("b", POD, appending("b")))
    assert host.admit_create(pod(calls="")).object == pod(calls=calls)


def test_an_error_is_no_denial_and_follows_the_failure_policy():
    def read(obj, admission):
        Api(POD).get(Key("ns", "absent"))

    with pytest.raises(kg.NotFoundError):
        host_of(Validator("a", POD, read)).admit_create(pod())
    host = host_of(Validator("a", POD, read, failure_policy="Ignore"))
    assert host.admit_create(pod()).allowed
    assert "not found" in host.logs[0].message


@pytest.mark.parametrize("webhook", [Validator, Defaulter])
@pytest.mark.parametrize("returned", [False, "no", pod()])
def test_a_returned_value_is_a_crash(webhook, returned):
    with pytest.raises(TypeError, match="return nothing"):
        host_of(webhook("a", POD, lambda *_: returned, failure_policy="Ignore")).admit_create(pod())


@pytest.mark.parametrize(
    "effect",
    [
        lambda: Api(POD).create(pod()),
        lambda: kg.state.get("a"),
        lambda: kg.events.normal(pod(), "Seen", ""),
        lambda: kg.charts.uninstall(Key("ns", "a")),
    ],
)
def test_a_webhook_can_only_read(effect):
    host = host_of(Validator("a", POD, lambda *_: effect()))
    with pytest.raises(kg.ForbiddenError, match="a webhook can"):
        host.admit_create(pod())
    with host:
        effect()
