//! The reflector keeps an informer's store equal to the cluster, by listing and then watching.
//!
//! kube's own watcher is not used: it parses every object, fails a whole list on one bad item,
//! reports no delete that happened during a gap, and relists only on an in-stream 410.

use std::{sync::Arc, time::Duration};

use futures::TryStreamExt;
use kubegraft_api::{
    Error,
    model::{Event, Object, Outline, Query},
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{
    informer::{InformerState, ResolvedScope, SyncState},
    usage::NO_ROOM,
};
use crate::client::{Client, Request, watch::unreadable_event};

/// Asking discovery is cheap, and someone is probably waiting for the CRD to be noticed.
const LONGEST_WAIT_FOR_KIND: Duration = Duration::from_secs(5);
/// A watch request that lasted this long resets the backoff, however it ended.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);

/// Where the next watch request starts.
struct ResumePoint {
    resolved: Arc<ResolvedScope>,
    version: String,
    /// Whether it comes straight from a list, so that the cluster is known to have reached it.
    is_fresh: bool,
}

pub(super) async fn run(informer: Arc<InformerState>) {
    let mut position = None;
    let mut failures = 0;
    let mut holders = informer.holders.subscribe();
    // These holders have got a 403 since the watch last worked.
    let mut refused: Vec<Client> = Vec::new();
    loop {
        if holders.borrow().is_empty() {
            // Narrower views may still be reading, until their own informers have listed.
            informer.set_sync_state(SyncState::Listing);
        }
        let Ok(client) = holders.wait_for(|all| !all.is_empty()).await.map(|all| all[0].clone()) else { return };
        let reachable = client.until_reachable();
        let list_and_watch = async {
            let position = match &mut position {
                Some(position) => position,
                none => none.insert(list(&informer, &client).await?),
            };
            watch_once(&informer, &client, position, &mut failures).await
        };
        let result = tokio::select! {
            result = list_and_watch => result,
            // No request is made in the name of a plugin that has left.
            _ = holders.wait_for(|all| !all.iter().any(|holder| holder.has_account_of(&client))) => continue,
        };
        let is_refused = result.as_ref().is_err_and(|error| error.code == 403);
        if is_refused && switch_holder(&informer, client.clone(), &mut refused) {
            continue;
        }
        refused.clear();

        let mut delay = client.watch_config.backoff.jittered(failures);
        match result {
            Ok(()) if failures == 0 => delay = Duration::ZERO,
            Ok(()) => {}
            Err(error) if error.needs_relist() => {
                position = None;
                // The gap may be a CRD that was replaced by one of another scope.
                client.rediscover(&informer.scope.kind);
                informer.set_sync_state(SyncState::Listing);
            }
            Err(error) => {
                tracing::debug!(kind = %informer.scope.kind, %error, "a watch failed");
                let is_not_served = error.is_not_served();
                // An API server that was away may return with an etcd from a backup. That soon gives out
                // the same versions again, for other changes, and a resumed watch would not notice.
                if is_not_served || error.is_unreachable() || error.code == NO_ROOM {
                    position = None;
                }
                informer.set_sync_state(SyncState::Failing(error));
                if is_not_served {
                    delay = delay.min(LONGEST_WAIT_FOR_KIND);
                    handle_kind_not_served(&informer);
                }
            }
        }
        failures = failures.saturating_add(1);
        holders.mark_unchanged();
        tokio::select! {
            () = sleep(delay) => {}
            () = reachable => failures = 0,
            _ = holders.changed(), if is_refused => {}
        }
    }
}

/// The objects may have been deleted during a gap, or may still exist in a version that is switched off. So they stay
/// in the store, and the keys that they map to are queued to check.
fn handle_kind_not_served(informer: &InformerState) {
    if informer.resolved.read().is_some() {
        informer.update(|store, events| events.extend(store.select(&Query::default()).into_iter().map(Event::Listed)));
        informer.resolved.write().take();
    }
}

/// Makes the informer use another holder's account after a 403. Returns false if every holder has been refused.
fn switch_holder(informer: &InformerState, client: Client, refused: &mut Vec<Client>) -> bool {
    refused.push(client);
    let is_refused = |holder: &Client| refused.iter().any(|other| other.has_account_of(holder));
    informer.holders.send_if_modified(|holders| {
        holders.sort_by_key(is_refused);
        holders.first().is_some_and(|next| !is_refused(next))
    })
}

/// Frees the objects of a list that has failed or was cancelled.
struct Listing<'a>(&'a InformerState);

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.0.update(|store, _| drop(store.take_listed()));
    }
}

async fn list(informer: &InformerState, client: &Client) -> Result<ResumePoint, Error> {
    let resolved = ResolvedScope::new(client.resolve(&informer.scope.kind).await?, &informer.scope.query);
    let ResolvedScope { resource, query } = &*resolved;
    let request = Request::select(resource, query)?.metadata_list_only(informer.scope.metadata_only);
    let request = request.keeping_managed_fields(informer.scope.managed_fields);

    let started = Instant::now();
    let _listing = Listing(informer);
    let keep = |page: Vec<Object>| {
        for object in page.into_iter().filter(|object| query.matches_in_host(object)) {
            let needs_body = informer.needs_body(&object);
            informer.update(|store, _| store.add_listed(Arc::new(object), needs_body));
        }
        keep_within_share(informer)
    };
    let version = client.list_pages(resource, &request, keep).await?;

    let has_returned = informer.resolved.write().replace(resolved.clone()).is_none();
    informer.update(|store, events| {
        let listed = store.take_listed();
        // Keys are dropped while their kind is not served, so even an unchanged object needs an event.
        if has_returned {
            let is_held =
                |object: &&Arc<Object>| store.get(&object.key).is_some_and(|held| held.is_same_version(object));
            events.extend(listed.values().filter(is_held).cloned().map(Event::Added));
        }
        store.replace(listed, version.parse().unwrap_or(0), events);
        store.listed_at = Some(started);
    });
    Ok(ResumePoint { resolved, version, is_fresh: true })
}

fn keep_within_share(informer: &InformerState) -> Result<(), Error> {
    informer.usage.as_ref().map_or(Ok(()), |usage| usage.enforce(informer))
}

/// Sends one watch request, and applies its events to the store until it ends.
async fn watch_once(
    informer: &InformerState,
    client: &Client,
    position: &mut ResumePoint,
    failures: &mut u32,
) -> Result<(), Error> {
    let request = Request::select(&position.resolved.resource, &position.resolved.query)?
        .metadata_only(informer.scope.metadata_only)
        .param("watch", true)
        .param("allowWatchBookmarks", true)
        .param("resourceVersion", &position.version)
        .param("timeoutSeconds", fastrand::u32(1800..3600));
    let is_fresh = std::mem::take(&mut position.is_fresh);
    let mut events = client.watch(&position.resolved.resource, &request).await?;
    if !is_fresh {
        check_reached(client, position).await?;
    }
    // A list alone does not sync the informer: with the right to list but not to watch, the store would never change.
    informer.set_sync_state(SyncState::Synced);

    let opened = Instant::now();
    let read = async {
        while let Some(event) = events.try_next().await? {
            apply(informer, position, &event)?;
        }
        Ok(())
    };
    let result = read.await;
    if opened.elapsed() >= HEALTHY_AFTER {
        *failures = 0;
    }
    result
}

/// The API server accepts a watch from a version in the future, and stays silent until it gets there.
async fn check_reached(client: &Client, position: &ResumePoint) -> Result<(), Error> {
    let ResolvedScope { resource, query } = &*position.resolved;
    match (client.current_version(resource, query).await?, position.version.parse::<u64>()) {
        (Some(current), Ok(seen)) if current < seen => {
            tracing::warn!(kind = %resource.kind, seen, current, "the cluster's resourceVersion went back, so it is listed again");
            Err(Error::new(410, "Gone", "the cluster's resourceVersion went back"))
        }
        _ => Ok(()),
    }
}

fn apply(informer: &InformerState, position: &mut ResumePoint, frame: &[u8]) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Frame<T> {
        #[serde(rename = "type")]
        change: EventType,
        object: T,
    }

    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "UPPERCASE")]
    enum EventType {
        Added,
        Modified,
        Deleted,
        Bookmark,
        Error,
    }

    let Frame::<Outline> { change, object } = serde_json::from_slice(frame).map_err(|_| unreadable_event())?;
    if change == EventType::Error {
        return Err(serde_json::from_slice(frame).map_or_else(|_| unreadable_event(), |Frame { object, .. }| object));
    }
    let Some(object) = position.resolved.resource.parse_or_report(&object, informer.scope.managed_fields) else {
        return Ok(());
    };
    if let Some(version) = object.version {
        position.version = version.to_string();
    }
    let needs_body = matches!(change, EventType::Added | EventType::Modified) && informer.needs_body(&object);
    informer.update(|store, events| {
        store.version = store.version.max(object.version.unwrap_or(0));
        store.expire(Instant::now());
        let is_wanted = position.resolved.query.matches_in_host(&object);
        match change {
            EventType::Added | EventType::Modified if is_wanted => store.put(Arc::new(object), needs_body, events),
            EventType::Deleted if is_wanted || store.get(&object.key).is_some() => {
                store.remove(Arc::new(object), events)
            }
            _ => {}
        }
    });
    keep_within_share(informer)
}
