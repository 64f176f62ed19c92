//! The API server as a client sees it, over a fake backend.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use kubegraft_sdk::{jiff::Timestamp, state::raw::Entry};
use serde_json::json;

use super::*;

const MAPS: &str = "/api/v1/namespaces/n/configmaps";
const MAP: &str = "/api/v1/namespaces/n/configmaps/a";
const JSON_PATCH: &str = "application/json-patch+json";

#[derive(Default)]
struct Fake {
    state: RefCell<BTreeMap<String, Vec<u8>>>,
    seconds: Cell<i64>,
    rolls: Cell<u64>,
    /// Another caller, who gets in before the next commit or scan.
    rival: Cell<Option<fn(&Fake)>>,
    /// One who gets in after every scan.
    chaser: Cell<Option<fn(&Fake)>>,
    /// Whether `state` refuses to grow.
    is_full: Cell<bool>,
}

impl Backend for Fake {
    fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.state.borrow().get(key).cloned()
    }

    fn scan(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        self.rival.take().inspect(|rival| rival(self));
        let found = self.state.borrow().clone().into_iter().filter(|(key, _)| key.starts_with(prefix)).collect();
        self.chaser.get().inspect(|chaser| chaser(self));
        found
    }

    fn commit(&self, expected: &[Entry], changes: &[Entry]) -> kubegraft_sdk::Result<bool> {
        self.rival.take().inspect(|rival| rival(self));
        let holds = expected.iter().all(|(key, value)| self.get(key) == *value);
        let (before, size) = (self.state.borrow().clone(), self.size());
        for (key, value) in changes.iter().filter(|_| holds) {
            self.state.borrow_mut().remove(key);
            self.state.borrow_mut().extend(value.clone().map(|value| (key.clone(), value)));
        }
        if self.is_full.get() && self.size() > size {
            self.state.replace(before);
            return Err(kubegraft_sdk::Error::msg("state is full"));
        }
        Ok(holds)
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(1000 + self.seconds.get()).unwrap()
    }

    fn random(&self) -> u64 {
        self.rolls.replace(self.rolls.get() + 1) << 32
    }
}

impl Fake {
    fn new() -> Self {
        let fake = Self::default();
        fake.group().add().unwrap();
        fake
    }

    /// As the host counts it.
    fn size(&self) -> usize {
        self.state.borrow().iter().map(|(key, value)| key.len() + value.len() + 96).sum()
    }

    fn group(&self) -> Group<'_> {
        Group::new(self, "n/c")
    }

    fn send(&self, method: &str, uri: &str, media_type: &str, body: &str) -> Reply {
        let request = Request::builder().method(method).uri(uri).header(CONTENT_TYPE, media_type);
        answer(&self.group(), "v1.2.3", &request.body(body.into()).unwrap())
    }

    fn call(&self, method: &str, uri: &str, body: Value) -> Value {
        let media_type = if method == "PATCH" { "application/merge-patch+json" } else { request::JSON };
        serde_json::from_slice(&self.send(method, uri, media_type, &body.to_string()).body().bytes).unwrap()
    }

    fn create(&self, name: &str) -> Value {
        self.call("POST", MAPS, json!({"metadata": {"name": name}}))
    }

    fn read(&self, uri: &str) -> Value {
        self.call("GET", uri, Value::Null)
    }

    fn watch(&self, query: &str) -> Part<Cursor> {
        self.send("GET", &format!("{MAPS}?watch=true&{query}"), "", "").into_body()
    }

    /// The cursor goes through JSON, as it does in the host.
    fn resume(&self, part: Part<Cursor>) -> Part<Cursor> {
        let cursor = serde_json::to_value(part.next.unwrap().cursor).unwrap();
        serde_json::from_value::<Cursor>(cursor).unwrap().resume(&self.group())
    }
}

/// Each event's type, and its object's name or code.
fn events(part: &Part<Cursor>) -> Vec<String> {
    let summary = |event: Value| match &event["object"]["code"] {
        Value::Null => format!("{} {}", text(&event["type"]), text(&event["object"]["metadata"]["name"])),
        code => format!("{} {code}", text(&event["type"])),
    };
    serde_json::Deserializer::from_slice(&part.bytes).into_iter().map(Result::unwrap).map(summary).collect()
}

fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

#[test]
fn a_bad_request_gets_a_status_and_changes_nothing() {
    let fake = Fake::new();
    fake.create("a");
    let before = fake.state.borrow().clone();
    let deep = format!(r#"{{"spec": {}1{}}}"#, r#"{"a":"#.repeat(110), "}".repeat(110));
    let large = json!({"data": {"k": "x".repeat(1 << 20)}}).to_string();
    let doubling: Value = (0..40).map(|n| json!({"op": "copy", "from": "", "path": format!("/{n}")})).collect();
    for (method, uri, media_type, body, code) in [
        ("GET", "/api/v1/limitranges", "", "", 404),
        ("GET", "/apis/apps/v1/configmaps", "", "", 404),
        ("GET", "/api/v1/configmaps/a", "", "", 404),
        ("GET", "/api/v1/namespaces/n/nodes", "", "", 404),
        ("GET", "/api/v1/namespaces/n/configmaps/a/status", "", "", 404),
        ("GET", "/api/v1/namespaces/n%2Fa/configmaps", "", "", 400),
        ("GET", "/api/v1/pods?labelSelector=a+b", "", "", 400),
        ("GET", "/api/v1/pods?watch=1&resourceVersion=v1", "", "", 400),
        ("POST", "/version", "", "{}", 405),
        ("POST", "/api/v1/configmaps", "", "{}", 405),
        ("DELETE", MAPS, "", "", 405),
        ("POST", MAPS, "", "{", 400),
        ("POST", MAPS, "", "[]", 400),
        ("POST", MAPS, "", "{}", 422),
        ("POST", MAPS, "application/yaml", "a: b", 415),
        ("POST", MAPS, "", r#"{"metadata": {"name": "a"}}"#, 409),
        ("POST", MAPS, "", r#"{"metadata": {"name": "x/y"}}"#, 422),
        ("POST", MAPS, "", r#"{"metadata": {"name": "b", "namespace": "other"}}"#, 400),
        ("POST", MAPS, "", r#"{"metadata": {"name": "b", "labels": {"k": 1}}}"#, 400),
        ("POST", MAPS, "", r#"{"kind": "Secret", "metadata": {"name": "b"}}"#, 400),
        ("PUT", MAP, "", r#"{"metadata": {"name": "b"}}"#, 400),
        ("PUT", MAP, "", r#"{"metadata": {"resourceVersion": "1"}}"#, 409),
        ("PUT", MAP, "", r#"{"data": {"k": 1}}"#, 422),
        ("PUT", MAP, "", r#"{"binaryData": {"k": "?"}}"#, 422),
        ("PUT", MAP, "", &deep, 413),
        ("PUT", MAP, "", &large, 413),
        ("PUT", "/api/v1/nodes/none", "", "{}", 404),
        ("PATCH", "/api/v1/nodes/none", JSON_PATCH, "[]", 404),
        ("PATCH", MAP, "application/apply-patch+yaml", "{}", 415),
        ("PATCH", MAP, "application/merge-patch+json", "7", 400),
        ("PATCH", MAP, JSON_PATCH, "{}", 400),
        ("PATCH", MAP, JSON_PATCH, r#"[{"op": "remove", "path": "/none"}]"#, 422),
        ("PATCH", MAP, JSON_PATCH, &doubling.to_string(), 413),
        ("DELETE", MAP, "", r#"{"preconditions": {"uid": "other"}}"#, 409),
    ] {
        let reply = fake.send(method, uri, media_type, body);
        let status: Value = serde_json::from_slice(&reply.body().bytes).unwrap();
        assert_eq!((reply.status().as_u16(), &status["code"]), (code, &json!(code)), "{method} {uri} {body:.80}");
    }
    assert!(*fake.state.borrow() == before);
}

#[test]
fn the_server_owns_its_fields_and_a_write_that_changes_nothing_is_none() {
    let fake = Fake::new();
    let created = fake.call("POST", MAPS, json!({"metadata": {"name": "a", "uid": "mine"}}));
    assert_eq!(text(&created["metadata"]["uid"]).len(), 36);
    assert_eq!(created["metadata"]["creationTimestamp"], "1970-01-01T00:16:40Z");
    fake.seconds.set(5);
    assert_eq!(fake.call("PUT", MAP, json!({"metadata": {"creationTimestamp": "2000-01-01T00:00:00Z"}})), created);
    assert_eq!(fake.call("PATCH", &format!("{MAP}?dryRun=All"), json!({"data": {"k": "v"}}))["data"]["k"], "v");
    fake.call("DELETE", MAP, json!({"dryRun": ["All"]}));
    assert_eq!(fake.read(MAPS)["items"], json!([created]));

    let secret = json!({"metadata": {"generateName": "s-"}, "stringData": {"k": "v"}});
    let secret = fake.call("POST", "/api/v1/namespaces/n/secrets", secret);
    assert!(text(&secret["metadata"]["name"]).starts_with("s-0"));
    assert_eq!((&secret["data"], secret.get("stringData")), (&json!({"k": "dg=="}), None));
}

#[test]
fn finalizers_hold_a_deletion() {
    let fake = Fake::new();
    fake.call("POST", MAPS, json!({"metadata": {"name": "a", "finalizers": ["x.io/y"]}}));
    fake.call("DELETE", MAP, Value::Null);
    assert!(fake.read(MAP)["metadata"]["deletionTimestamp"].is_string());
    fake.call("PATCH", MAP, json!({"metadata": {"finalizers": null, "deletionTimestamp": null}}));
    assert_eq!(fake.read(MAP)["message"], "configmaps \"a\" not found");
}

#[test]
fn a_write_or_a_list_that_is_overtaken_sees_the_other_write() {
    let fake = Fake::new();
    fake.create("a");
    fake.rival.set(Some(|fake| drop(fake.call("PATCH", MAP, json!({"data": {"theirs": ""}})))));
    assert_eq!(fake.call("PATCH", MAP, json!({"data": {"ours": ""}}))["data"], json!({"ours": "", "theirs": ""}));

    fake.rival.set(Some(|fake| drop(fake.create("b"))));
    let list = fake.read(MAPS);
    assert_eq!(version(&list), version(&list["items"][1]));

    fake.rival.set(Some(|fake| fake.state.borrow_mut().clear()));
    assert_eq!(fake.create("c")["message"], "resourceGroup n/c does not exist");
    assert!(fake.state.borrow().is_empty());
}

#[test]
fn a_watch_sees_objects_enter_and_leave_its_selection() {
    let fake = Fake::new();
    let labelled = |name, value| json!({"metadata": {"name": name, "labels": {"k": value}}});
    fake.call("POST", MAPS, labelled("a", "v"));
    fake.create("b");
    let first = fake.watch("labelSelector=k%3Dv");
    assert_eq!(events(&first), ["ADDED a"]);
    assert_eq!(first.next.as_ref().unwrap().seen, fake.get(&first.next.as_ref().unwrap().key));

    fake.call("POST", "/api/v1/namespaces/other/configmaps", labelled("elsewhere", "v"));
    fake.call("POST", "/api/v1/namespaces/n/secrets", labelled("secret", "v"));
    fake.call("PATCH", MAP, json!({"data": {"x": "y"}}));
    fake.call("PATCH", MAP, labelled("a", "w"));
    fake.call("PUT", &format!("{MAPS}/b"), labelled("b", "v"));
    fake.call("DELETE", &format!("{MAPS}/b"), Value::Null);
    assert_eq!(events(&fake.resume(first)), ["MODIFIED a", "DELETED a", "ADDED b", "DELETED b"]);
}

#[test]
fn a_watch_marks_the_end_of_its_initial_events_and_of_its_time() {
    let fake = Fake::new();
    fake.create("a");
    let first = fake.watch("sendInitialEvents=true&allowWatchBookmarks=true&timeoutSeconds=10");
    assert_eq!(events(&first), ["ADDED a", "BOOKMARK "]);
    fake.seconds.set(9);
    let second = fake.resume(first);
    assert_eq!((second.bytes.len(), second.next.as_ref().unwrap().timeout.as_secs()), (0, 1));
    fake.seconds.set(10);
    let last = fake.resume(second);
    assert!(events(&last) == ["BOOKMARK "] && last.next.is_none());
}

#[test]
fn a_version_from_too_long_ago_or_before_a_restart_has_expired() {
    let fake = Fake::new();
    let since = format!("resourceVersion={}", version(&fake.create("a")));
    let touch = |n: u64| fake.call("PATCH", MAP, json!({"data": {"n": n.to_string()}}));
    (0..100).for_each(|n| drop(touch(n)));
    assert_eq!(events(&fake.watch(&since)).len(), 100);
    (0..400).for_each(|n| drop(touch(n)));
    assert_eq!(events(&fake.watch(&since)), ["ERROR 410"]);
    assert!(500 * fake.size() < 64 << 20, "{}", fake.size());

    fake.state.borrow_mut().clear();
    fake.seconds.set(1);
    fake.group().add().unwrap();
    fake.create("a");
    assert_eq!(events(&fake.watch(&since)), ["ERROR 410"]);
}

#[test]
fn a_cluster_holds_only_so_much_and_deleting_makes_room() {
    let fake = Fake::new();
    let large = |n: u32| json!({"metadata": {"name": n.to_string()}, "data": {"k": "x".repeat(1_000_000)}});
    let refused: Vec<u32> = (0..9).filter(|&n| fake.call("POST", MAPS, large(n))["code"] == 403).collect();
    assert_eq!(refused, [8]);
    fake.call("DELETE", &format!("{MAPS}/0"), Value::Null);
    assert_eq!(fake.call("POST", MAPS, large(8))["kind"], "ConfigMap");
    assert!(fake.state.borrow().values().map(Vec::len).sum::<usize>() < (8 + 1) << 20);
}

#[test]
fn history_gives_way_when_state_is_full_and_a_deletion_always_fits() {
    let fake = Fake::new();
    for name in ["a", "b", "c", "d", "e"] {
        fake.create(name);
    }
    let watch = fake.watch("");
    fake.is_full.set(true);
    assert_eq!(fake.create("f")["kind"], "ConfigMap");
    assert_eq!(events(&fake.resume(watch)), ["ERROR 410"]);
    assert_eq!(fake.create("g")["code"], 507);
    assert_eq!(fake.call("DELETE", MAP, Value::Null)["kind"], "ConfigMap");
    assert_eq!(fake.state.borrow().len(), 6, "the head and five objects");

    fake.is_full.set(false);
    let watch = fake.watch("");
    fake.create("g");
    assert_eq!(events(&fake.resume(watch)), ["ADDED g"]);
}

#[test]
fn a_list_replays_the_writes_that_overtake_it_or_gives_up() {
    let fake = Fake::new();
    fake.create("a");
    fake.chaser.set(Some(|fake| {
        fake.call("DELETE", MAP, Value::Null);
        for elsewhere in ["/api/v1/namespaces/other/configmaps", "/api/v1/namespaces/n/secrets", "/api/v1/nodes", MAPS]
        {
            fake.call("POST", elsewhere, json!({"metadata": {"generateName": "new-"}}));
        }
    }));
    let list = fake.read(MAPS);
    assert_eq!((items(&list["items"]).len(), version(&list["items"][0])), (1, version(&list)));
    assert_eq!(items(&fake.read("/api/v1/nodes")["items"]).len(), 2);

    fake.chaser.set(Some(|fake| {
        for _ in 0..2 {
            fake.call("POST", MAPS, json!({"metadata": {"generateName": "big-"}, "data": {"k": "x".repeat(100_000)}}));
        }
    }));
    assert_eq!(fake.read(MAPS)["code"], 429);
}
