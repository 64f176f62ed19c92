//! The test kit in the role of an API server that calls webhooks.

use kubegraft_sdk::{
    k8s_openapi::api::{
        apps::v1::Deployment,
        autoscaling::v1::Scale,
        core::v1::{ConfigMap, Namespace, Pod, Secret, Service},
    },
    prelude::*,
    serde_json::json,
    state,
    testing::{Submission, TestHost, from_yaml},
    webhook::{Attempt, Conversion, FailurePolicy, Operation, ReinvocationPolicy, Request, Target, Verdict, Webhook},
};

macro_rules! thing {
    ($module:ident, $version:literal) => {
        mod $module {
            #[derive(Clone, Default, PartialEq, serde::Deserialize, serde::Serialize)]
            pub struct Thing {
                pub metadata: kubegraft_sdk::ObjectMeta,
                pub size: Option<i64>,
            }
            kubegraft_sdk::custom_resource!(
                Thing,
                group = "a.io",
                version = $version,
                plural = "things",
                scope = Cluster
            );
        }
    };
}
thing!(v1, "v1");
thing!(v2, "v2");

plugin!(describe);

fn describe(_: &NoConfig) -> Result<Manifest<'_>> {
    let copy = |map: &mut ConfigMap, _: &Request| {
        let stamp = map.label("stamp").unwrap_or("none").to_owned();
        map.set_label("copy", stamp);
        Ok(Verdict::allow())
    };
    let stamp = |map: &mut ConfigMap, request: &Request| {
        let old: Option<ConfigMap> = request.old_object()?;
        map.set_label("stamp", old.as_ref().and_then(|old| old.label("stamp")).unwrap_or(&request.user_info.username));
        Ok(if map.name() == "bad" { Verdict::deny("bad name") } else { Verdict::allow() })
    };
    let meddle = |attempt: Attempt<Secret>, _: &Request| {
        match attempt.object().name() {
            "write" => drop(Api::home().create(attempt.object())?),
            _ => state::raw::commit(&[], &[("a".into(), None)]).map(drop)?,
        }
        Ok(Verdict::allow())
    };
    let scale = |attempt: Attempt<Scale>, _: &Request| Ok(Verdict::deny(attempt.object().name()));
    let to_hub = |old: v1::Thing, hub: &mut v2::Thing| {
        hub.size = old.size;
        Ok(())
    };
    Ok(Manifest::new()
        .webhook(witness("maps", Target::of::<ConfigMap>()).on_delete())
        .webhook(Webhook::defaulter("copy", copy).reinvocation_policy(ReinvocationPolicy::IfNeeded))
        .webhook(Webhook::defaulter("stamp", stamp))
        .webhook(
            witness("prod", Target::resources("", "*", ["pods", "namespaces"])).namespace_selector("tier in (prod)"),
        )
        .webhook(witness("web", Target::kind(&Kind::of::<Pod>())).object_selector("app=web"))
        .webhook(witness("status", Target::of::<Pod>()).subresource("status"))
        .webhook(witness("exec", Target::of::<Pod>()).subresource("exec").operations([Operation::Connect]))
        .webhook(witness("cel", Target::of::<Service>()).match_condition("human", "true"))
        .webhook(Webhook::validator_for("scale", [Target::of::<Deployment>()], scale).subresource("scale"))
        .webhook(Webhook::validator("strict", meddle).operations([Operation::Create]))
        .webhook(
            Webhook::validator("lax", meddle).operations([Operation::Delete]).failure_policy(FailurePolicy::Ignore),
        )
        .conversion(Conversion::hub().spoke(to_hub, |_, _| Ok(())))
        .rule(Rule::of::<Secret>([Verb::Create])))
}

/// A validator that warns of its own name.
fn witness(name: &'static str, target: Target) -> Webhook<'static> {
    Webhook::validator_for(name, [target], move |attempt: Attempt<DynamicObject>, request| {
        let mut verdict = Verdict::allow();
        verdict.warn(name);
        if request.dry_run {
            verdict.warn(format!("{:?} of {:?}", request.operation, attempt.object().label("copy")));
        }
        Ok(verdict)
    })
}

fn object(kind: &str, metadata: &str) -> DynamicObject {
    from_yaml(&format!("{{apiVersion: v1, kind: {kind}, metadata: {{{metadata}}}}}"))
}

fn called(host: &TestHost, request: Submission<DynamicObject>) -> Vec<String> {
    host.admit(request).unwrap().warnings
}

#[test]
fn validators_come_after_defaulters_and_their_reinvocation() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let map = object("ConfigMap", "namespace: a, name: b");
    let created = host.admit(Submission::create(&map).user("ann", &[]).dry_run())?;
    assert_eq!(created.warnings, ["maps", "Create of Some(\"ann\")"]);
    assert_eq!(host.admit(Submission::update(&created.object, &map))?.object, created.object);
    assert_eq!(called(&host, Submission::delete(&map).dry_run()), ["maps", "Delete of None"]);
    assert_eq!(host.list::<ConfigMap>(), []);
    Ok(())
}

#[test]
fn a_defaulters_denial_ends_the_request() -> Result<()> {
    let admission = TestHost::new(KubegraftPlugin).admit(Submission::create(&object("ConfigMap", "name: bad")))?;
    let denial = admission.denial.context("it was allowed")?;
    assert_eq!((&*denial.webhook, &*denial.message, admission.warnings.len()), ("stamp", "bad name", 0));
    Ok(())
}

#[test]
fn selectors_look_at_the_namespace_and_at_both_objects() {
    let host = TestHost::new(KubegraftPlugin);
    let live = object("Namespace", "name: live, labels: {tier: prod}");
    assert_eq!(called(&host, Submission::create(&live)), ["prod"]);
    host.given(&live);
    assert!(host.get_opt::<Namespace>(&Key::cluster_scoped("a")).is_none());
    let (plain, web) = (object("Pod", "namespace: a, name: p"), object("Pod", "namespace: a, labels: {app: web}"));
    assert_eq!(called(&host, Submission::create(&plain)), [""; 0]);
    assert_eq!(called(&host, Submission::create(&object("Pod", "namespace: live"))), ["prod"]);
    assert_eq!(called(&host, Submission::update(&web, &plain)), ["web"]);
    assert_eq!(called(&host, Submission::delete(&web)), [""; 0]);
}

#[test]
fn a_subresource_reaches_only_its_own_webhooks() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let pod = object("Pod", "namespace: a, name: p, labels: {app: web}");
    assert_eq!(called(&host, Submission::update(&pod, &pod).subresource("status")), ["status"]);
    let exec = Submission::connect(&object("PodExecOptions", "namespace: a, name: p"));
    assert_eq!(called(&host, exec.subresource_of(Kind::of::<Pod>(), "exec")), ["exec"]);
    let scale = Scale { metadata: Key::namespaced("a", "web").metadata(), ..Scale::default() };
    let scaled = host.admit(Submission::update(&scale, &scale).subresource_of(Kind::of::<Deployment>(), "scale"))?;
    assert_eq!(scaled.denial.unwrap().to_string(), "web");
    Ok(())
}

#[test]
fn the_test_decides_a_match_condition() {
    let host = TestHost::new(KubegraftPlugin);
    let request = |holds| Submission::create(&object("Service", "namespace: a")).match_condition("human", holds);
    assert_eq!([true, false].map(|holds| called(&host, request(holds)).len()), [1, 0]);
}

#[test]
#[should_panic(expected = "evaluates no CEL")]
fn an_undecided_match_condition_fails_the_test() {
    called(&TestHost::new(KubegraftPlugin), Submission::create(&object("Service", "namespace: a")));
}

#[test]
fn writes_and_state_are_errors_that_follow_the_failure_policy() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    for (name, refusal) in [("write", "a webhook can only read"), ("state", "a webhook cannot use `state`")] {
        let secret = object("Secret", &format!("namespace: a, name: {name}"));
        let error = host.admit(Submission::create(&secret)).unwrap_err();
        assert!(format!("{error:#}").contains(refusal), "{error:#}");
        let ignoring = host.admit(Submission::delete(&secret))?;
        assert!(ignoring.denial.is_none() && ignoring.ignored[0].is_forbidden());
    }
    assert_eq!(host.list::<Secret>(), []);
    Ok(())
}

#[test]
fn a_round_trip_shows_what_a_function_or_a_type_loses() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let old = v1::Thing { size: Some(1), ..Default::default() };
    assert_eq!(host.convert::<v2::Thing>(&old)?.size, Some(1));
    host.round_trip(&v1::Thing::default())?;
    let lost = host.round_trip(&old).unwrap_err().to_string();
    assert_eq!(lost, "a round trip through v2 changes the object by the merge patch {\"size\":null}");
    let unknown: DynamicObject = from_yaml("{apiVersion: a.io/v2, kind: Thing, colour: red}");
    assert!(host.round_trip(&unknown).unwrap_err().to_string().ends_with("{\"colour\":null}"));
    assert!(host.round_trip(&Pod::default()).is_err());
    assert!(host.convert_json(json!({"apiVersion": "a.io/v1", "kind": "Other"}), "a.io/v2").is_err());
    Ok(())
}
