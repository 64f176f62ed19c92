//! Tests of views and of the share of memory, with stores that only the tests fill.

use std::collections::BTreeSet;

use kubegraft_api::{
    interface::Resource,
    model::{Event, Key, Kind, Object, Query},
};
use proptest::prelude::*;
use serde_json::json;

use super::{store::Store, *};
use crate::client::config_maps;

fn cache(share: u64) -> Arc<Cache> {
    let usage = Some(Arc::new(Usage::new(share)));
    Arc::new(Cache { reflector: |_| Box::pin(std::future::pending()), ..Cache::with_usage(usage) })
}

fn scope(namespace: Option<&str>, labels: &str) -> Scope {
    let query = Query { namespace: namespace.map(str::to_owned), labels: labels.parse().unwrap(), ..Query::default() };
    Scope::new(Kind::new("v1", "ConfigMap"), query, false)
}

impl InformerHandle {
    /// An informer of ConfigMaps whose store only the test changes.
    pub(crate) fn without_reflector(resource: Option<Resource>) -> Arc<Self> {
        let handle = cache(u64::MAX).watch(&Client::unconnected(), scope(None, ""), Bodies::All, None);
        let resolved = resource.map(|resource| ResolvedScope::new(Arc::new(resource), &Query::default()));
        *handle.view.source(None).unwrap().state().resolved.write() = resolved;
        handle
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Store, &mut Vec<Event>)) {
        self.view.source(None).unwrap().state().update(change);
    }
}

fn object(key: &str, version: u64, tier: &str, bytes: usize) -> Arc<Object> {
    let (namespace, name) = key.split_once('/').unwrap();
    let metadata = json!({
        "namespace": namespace, "name": name, "uid": key, "resourceVersion": version.to_string(), "labels": {"tier": tier},
    });
    let json = json!({"metadata": metadata, "data": "x".repeat(bytes)}).to_string();
    Object::parse(&Kind::new("v1", "ConfigMap"), json.as_bytes()).unwrap().into()
}

fn informers(cache: &Cache) -> Vec<Arc<SharedInformer>> {
    cache.informers.lock().values().flatten().filter_map(Weak::upgrade).collect()
}

/// Does what the reflectors would, for a cluster with these objects, and lets the views follow.
async fn list_all(cache: &Cache, objects: &[Arc<Object>], version: u64) {
    // The views' tasks may start informers, or move to others.
    for _ in 0..3 {
        tokio::task::yield_now().await;
        for informer in informers(cache).iter().map(|it| &it.state).filter(|it| !it.holders.borrow().is_empty()) {
            for object in objects.iter().filter(|object| informer.scope.query.matches(object)) {
                let needs_body = informer.needs_body(object);
                informer.update(|store, _| store.add_listed(object.clone(), needs_body));
                informer.usage.as_ref().unwrap().enforce(informer).unwrap();
            }
            *informer.resolved.write() = Some(ResolvedScope::new(Arc::new(config_maps()), &informer.scope.query));
            informer.update(|store, events| {
                let listed = store.take_listed();
                store.replace(listed, version, events);
            });
            informer.set_sync_state(SyncState::Synced);
        }
    }
    tokio::task::yield_now().await;
}

fn namespaces(names: impl IntoIterator<Item = impl ToString>, may_watch_cluster: bool) -> Namespaces {
    Namespaces { names: Arc::new(names.into_iter().map(|name| name.to_string()).collect()), may_watch_cluster }
}

#[tokio::test]
async fn many_namespaces_share_a_watch_only_where_the_account_may_have_it() {
    let (cache, client) = (cache(u64::MAX), Client::unconnected());
    let objects = [object("1/a", 1, "a", 0), object("other/a", 2, "a", 0)];
    let watch = cache.watch(&client, scope(None, ""), Bodies::All, Some(namespaces(0..3, true)));
    for (count, may_watch_cluster, watches) in [(3, true, 3), (100, true, 1), (100, false, 100)] {
        watch.set_namespaces(namespaces(0..count, may_watch_cluster));
        list_all(&cache, &objects, 2).await;
        assert_eq!(informers(&cache).len(), watches);
        assert_eq!(Vec::from_iter(watch.snapshot().iter().map(|it| it.key.to_string())), ["1/a"]);
        assert!(watch.get(&objects[1].key).is_none() && watch.list(&Query::default()).is_none());
    }
}

#[tokio::test]
async fn a_refusal_in_one_namespace_stays_there() {
    let (cache, client) = (cache(u64::MAX), Client::unconnected());
    let watch = cache.watch(&client, scope(None, ""), Bodies::All, Some(namespaces(["a", "b"], false)));
    list_all(&cache, &[], 1).await;
    for (namespace, is_synced) in [("a", true), ("b", false)] {
        let refusal = SyncState::Failing(kubegraft_api::Error::forbidden("no"));
        watch.view.source(Some(namespace)).unwrap().state().set_sync_state(refusal);
        tokio::task::yield_now().await;
        assert_eq!(matches!(*watch.sync_state().borrow(), SyncState::Synced), is_synced);
        assert_eq!(watch.refused_namespaces().contains_key("a"), is_synced);
        assert_eq!(watch.may_hold(&Key::new(Some("b"), "x")), is_synced);
    }
}

#[tokio::test]
async fn namespaces_get_their_own_watches_if_that_of_the_cluster_is_refused() {
    let (cache, client) = (cache(u64::MAX), Client::unconnected());
    let watch = cache.watch(&client, scope(None, ""), Bodies::All, Some(namespaces(0..20, true)));
    let refusal = SyncState::Failing(kubegraft_api::Error::forbidden("no"));
    watch.view.source(Some("1")).unwrap().state().set_sync_state(refusal);
    list_all(&cache, &[object("1/a", 1, "a", 0)], 1).await;
    assert_eq!((informers(&cache).len(), watch.snapshot().len()), (20, 1));
}

#[tokio::test]
async fn a_watch_of_children_keeps_another_body_only_once_it_has_been_read() {
    let (cache, client) = (cache(u64::MAX), Client::unconnected());
    let watch = cache.watch(&client, scope(None, ""), Bodies::OwnedBy(Kind::new("v1", "Owner")), None);
    let objects = [object("n/large", 1, "a", 5000), object("n/read", 2, "a", 5000), object("n/small", 3, "a", 10)];
    let whole = || Vec::from_iter(watch.snapshot().iter().map(|object| object.is_whole()));
    list_all(&cache, &objects, 3).await;
    assert_eq!(whole(), [false, false, true]);
    watch.expect(&objects[1]);
    list_all(&cache, &[objects[0].clone(), object("n/read", 4, "b", 5000), objects[2].clone()], 4).await;
    assert_eq!(whole(), [false, true, true]);
    assert!(!watch.is_over_share());
}

#[tokio::test]
async fn the_largest_cache_drops_its_bodies_until_they_fit_again() {
    let (cache, client) = (cache(1 << 20), Client::unconnected());
    let [large, small] = ["large", "small"].map(|it| cache.watch(&client, scope(Some(it), ""), Bodies::All, None));
    let mut objects = vec![object("small/a", 1, "a", 100_000)];
    objects.extend((2..30).map(|version| object(&format!("large/{version}"), version, "a", 100_000)));
    list_all(&cache, &objects, 30).await;
    assert_eq!([large.is_over_share(), small.is_over_share()], [true, false]);
    assert!(large.snapshot().len() == 28 && large.bytes() < 100_000 && small.snapshot()[0].is_whole());

    objects.truncate(3);
    list_all(&cache, &objects, 31).await;
    assert!(!large.is_over_share() && large.snapshot().iter().all(|object| object.is_whole()));
}

#[tokio::test]
async fn a_cache_whose_metadata_does_not_fit_is_refused() {
    let watch = cache(100_000).watch(&Client::unconnected(), scope(None, ""), Bodies::All, None);
    let source = watch.view.source(None).unwrap();
    let refusal = (0..1000).find_map(|version| {
        watch.update(|store, _| store.add_listed(object(&format!("n/{version}"), version, "a", 10), true));
        source.state().usage.as_ref().unwrap().enforce(source.state()).err()
    });
    assert!(refusal.unwrap().message.contains("narrow the watch") && watch.bytes() < 110_000);
}

#[derive(Clone, Debug)]
enum Step {
    Put(String, String),
    Delete(String),
    ToggleWider,
    Confine(BTreeSet<String>),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => ("[mn]/[ab]", "[ab]").prop_map(|(key, tier)| Step::Put(key, tier)),
        1 => "[mn]/[ab]".prop_map(Step::Delete),
        2 => Just(Step::ToggleWider),
        1 => prop::collection::btree_set("[mn]", 0..3).prop_map(Step::Confine),
    ]
}

/// Follows a narrow view while a wider informer comes and goes. Several steps may pass before the reflectors notice.
async fn follow_narrow_view(rounds: Vec<Vec<Step>>) {
    let (cache, client) = (cache(u64::MAX), Client::unconnected());
    let mut shown = namespaces(["m", "n"], false);
    let narrow = cache.watch(&client, scope(None, "tier=a"), Bodies::All, Some(shown.clone()));
    let rebuilt = Arc::new(Mutex::new(HashMap::new()));
    let _subscription = narrow.subscribe({
        let rebuilt = rebuilt.clone();
        move |event| match event.after() {
            Some(object) => drop(rebuilt.lock().insert(object.key.clone(), object.version)),
            None => assert!(rebuilt.lock().remove(&event.latest().key).is_some(), "{event:?}"),
        }
    });
    let mut wider = None;
    let mut truth = HashMap::new();
    let mut version = 0;
    for steps in rounds {
        for step in steps {
            version += 1;
            match step {
                Step::Put(key, tier) => drop(truth.insert(key.clone(), object(&key, version, &tier, 0))),
                Step::Delete(key) => drop(truth.remove(&key)),
                Step::ToggleWider if wider.is_some() => wider = None,
                Step::ToggleWider => wider = Some(cache.watch(&client, scope(None, ""), Bodies::All, None)),
                Step::Confine(names) => {
                    shown = namespaces(names, false);
                    narrow.set_namespaces(shown.clone());
                    rebuilt.lock().retain(|key: &Key, _| narrow.covers_namespace(key.namespace.as_deref()));
                }
            }
        }
        let objects = Vec::from_iter(truth.values().cloned());
        list_all(&cache, &objects, version).await;
        let is_shown = |it: &&Arc<Object>| {
            it.label("tier") == Some("a") && shown.names.contains(it.key.namespace.as_deref().unwrap())
        };
        let expected = HashMap::from_iter(objects.iter().filter(is_shown).map(|it| (it.key.clone(), it.version)));
        assert_eq!(*rebuilt.lock(), expected);
        assert_eq!(narrow.snapshot().len(), expected.len());
        assert_eq!(informers(&cache).len(), if wider.is_some() { 1 } else { shown.names.len() });
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(128))]

    #[test]
    fn a_views_events_rebuild_the_truth_whichever_informer_serves_it(
        rounds in prop::collection::vec(prop::collection::vec(step(), 0..4), 0..8),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(follow_narrow_view(rounds));
    }
}
