//! What a Trial can ask for.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use kubegraft_sdk::{
    DeleteParams, Patch, event,
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
    serde_json::{self, Value, json},
    state,
};

use crate::{Config, REPORTS, Spec, Trial, queries, store::Script};

static CALLS: AtomicU32 = AtomicU32::new(0);

pub fn reconcile(key: &Key, config: &Config) -> Result<Action> {
    let trials = Api::<Trial>::home();
    let Some(mut trial) = trials.get_opt(key)? else { return Ok(Action::Done) };
    let Spec { action, text, number } = trial.spec.clone();
    let attempt = || state::update(&format!("attempts/{}", key.name), |n| Ok(*n.insert(n.unwrap_or(0_u32) + 1)));
    trial.status.result = match action.as_str() {
        "echo" => json!({
            "text": text,
            "number": number + 2,
            "greeting": config.greeting,
            "namespace": kubegraft_sdk::namespace(),
            "started": state::get::<String>("started")?,
        }),
        "read" => read(&Api::home(), key)?,
        "read-live" => read(&Api::home().live(), key)?,
        "write" => write(&mut trial)?,
        "store" => {
            serde_json::from_str::<Script>(&text)?.run(&key.sibling(format!("sample-{number}")))?;
            json!({"stored": true})
        }
        "drop" => {
            Api::<ConfigMap>::home().create_or_update(&key.sibling(text), |map| {
                map.data = Some([].into());
                Ok(())
            })?;
            json!({"keys": state::keys("kubegraft")})
        }
        "walk" => walk(&Api::home(), key)?,
        "walk-live" => walk(&Api::home().live(), key)?,
        "match" => queries::matching(key, &text)?,
        "sweep" => queries::sweep(key)?,
        "discover" => queries::discover()?,
        "managers" => queries::managers(key)?,
        "errors" => errors(key)?,
        "retry" => match attempt()? {
            n @ ..3 => bail!("attempt {n} failed"),
            n => json!({"attempts": n}),
        },
        "terminal" => return Err(Error::msg(text)).terminal(),
        "requeue" => match attempt()? {
            1 => return Ok(Action::Requeue),
            2 => return Ok(Action::RequeueAfter(Duration::from_millis(50))),
            n => json!({"attempts": n}),
        },
        "state" => use_state(&format!("{}/", key.name), &text)?,
        "report" => {
            log::info("reporting", &[("text", &text)]);
            event::warning(&trial, "Reported", &text);
            REPORTS.record([&key.name], 2.0);
            json!({"reported": true})
        }
        "crash" => explode(&text),
        "instance" => json!({"calls": CALLS.fetch_add(1, Ordering::Relaxed) + 1}),
        other => bail!("no action is called {other:?}"),
    };
    trials.patch_status(&mut trial)?;
    Ok(Action::Done)
}

#[inline(never)]
fn explode(message: &str) -> ! {
    panic!("{message}")
}

fn suffixed(key: &Key, suffix: &str) -> Key {
    key.sibling(format!("{}-{suffix}", key.name))
}

fn read(maps: &Api<ConfigMap>, key: &Key) -> Result<Value> {
    let data = maps.get(key)?.into_inner().data.unwrap_or_default();
    let params = ListParams::default().namespace(key.namespace.as_deref());
    let listed = maps.list(&params.labels(format!("trial={}", key.name)).page_size(2))?;
    let names: Vec<_> = listed.iter().map(Object::name).collect();
    let absent = maps.get_opt(&suffixed(key, "absent"))?.is_none();
    Ok(json!({"value": data.get("value"), "names": names, "absent": absent}))
}

fn walk(maps: &Api<ConfigMap>, key: &Key) -> Result<Value> {
    let length = |map: &ConfigMap| map.data.iter().flatten().map(|(_, value)| value.len()).sum::<usize>();
    let mut bytes = 0;
    for listed in maps.iter(&ListParams::default().namespace(key.namespace.as_deref())) {
        let listed = listed?;
        let again = Api::<ConfigMap>::home().get(&listed.key())?;
        bytes += length(&listed) + length(&again);
    }
    Ok(json!({"bytes": bytes}))
}

fn write(trial: &mut Stored<Trial>) -> Result<Value> {
    let (maps, key) = (Api::<ConfigMap>::home(), trial.key());
    let data = Some([("create".into(), trial.spec.text.clone())].into());
    let mut map = ConfigMap { metadata: key.metadata(), data, ..ConfigMap::default() };
    map.set_controller(trial)?;
    let mut map = maps.create(&map)?;
    map.data.get_or_insert_default().insert("update".into(), "yes".into());
    maps.update(&mut map)?;
    maps.patch_key(&key, &Patch::Merge(json!({"data": {"merge": "yes"}})))?;
    maps.patch_key(&key, &Patch::Json(json!([{"op": "add", "path": "/data/json", "value": "yes"}])))?;
    maps.patch_key(&key, &Patch::Strategic(json!({"data": {"strategic": "yes"}})))?;
    let data = Some([("apply", "yes"), ("merge", "forced")].map(|(key, value)| (key.into(), value.into())).into());
    let desired = ConfigMap { metadata: key.metadata(), data, ..ConfigMap::default() };
    let (applied, _) = maps.clone().force().field_manager("applier").apply(&desired)?;
    maps.delete_key(&suffixed(&key, "doomed"), &DeleteParams::default())?;
    trial.status.phase = Some("Written".into());
    Api::home().update_status(trial)?;
    Ok(json!({"data": applied.data}))
}

fn errors(key: &Key) -> Result<Value> {
    let maps = Api::<ConfigMap>::home();
    let merge = |key: &Key, patch| maps.patch_key(key, &Patch::Merge(patch));
    let namesake = ConfigMap { metadata: key.metadata(), ..ConfigMap::default() };
    Ok(json!({
        "notFound": refusal(merge(&suffixed(key, "absent"), json!({"data": {"a": "b"}})), Error::is_not_found)?,
        "alreadyExists": refusal(maps.create(&namesake), Error::is_already_exists)?,
        "conflict": refusal(merge(key, json!({"metadata": {"resourceVersion": "1"}})), Error::is_conflict)?,
        "forbidden": refusal(Api::<Secret>::home().delete_key(key, &DeleteParams::default()), Error::is_forbidden)?,
    }))
}

fn refusal<T>(outcome: Result<T>, is_expected: fn(&Error) -> bool) -> Result<Value> {
    let error = outcome.err().context("a call that should be refused succeeded")?;
    match error.api().filter(|_| is_expected(&error)) {
        Some(refusal) => Ok(json!({"code": refusal.code, "reason": refusal.reason})),
        None => Err(error),
    }
}

fn use_state(prefix: &str, text: &str) -> Result<Value> {
    for name in ["b", "a", "c"] {
        state::set(&format!("{prefix}{name}"), text)?;
    }
    state::delete(&format!("{prefix}c"))?;
    let (keys, value) = (state::keys(prefix), state::get::<String>(&format!("{prefix}a"))?);
    state::delete_prefix(prefix);
    Ok(json!({"keys": keys, "value": value, "left": state::keys(prefix).len()}))
}
