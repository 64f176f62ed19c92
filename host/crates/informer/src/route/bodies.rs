//! Reads the bodies that the cache has dropped, for an event that goes to the plugin's `route` export.

use std::sync::Arc;

use kubegraft_api::{
    Error,
    model::{Event, Object, Query},
};

use super::Route;
use crate::client::Request;

impl Route {
    /// Returns the event with whole objects, or None if there is nothing to route. If an earlier version cannot be
    /// read any more, the keys that it would have led to are unknown, so that counts as a missed event.
    pub async fn with_bodies(&self, event: &Event) -> Result<Option<Event>, Error> {
        let mut old = None;
        if let Some(before) = event.before() {
            // etcd soon compacts old revisions, so this asks for the last one that had this version.
            let until = event.after().and_then(|after| after.version?.checked_sub(1)).or(before.version);
            old = self.whole_as_of(before, until).await?;
            if old.is_none() {
                self.missed_event.notify_one();
            }
        }
        let new = match event.after() {
            Some(after) if after.is_whole() => Some(after.clone()),
            // If it has changed or gone since, another event follows.
            Some(after) => self.read(after, None).await?.inspect(|object| self.watch.expect(object)),
            None => None,
        };
        Ok(match (event, old, new) {
            (_, Some(old), Some(new)) => Some(Event::Changed { old, new }),
            (Event::Deleted(_), Some(old), None) => Some(Event::Deleted(old)),
            // Only the watch can tell that it is gone, but the keys of the old version must still be woken.
            (_, Some(old), None) => Some(Event::Listed(old)),
            (Event::Added(_), None, new) => new.map(Event::Added),
            (_, None, new) => new.map(Event::Listed),
        })
    }

    async fn whole_as_of(&self, object: &Arc<Object>, version: Option<u64>) -> Result<Option<Arc<Object>>, Error> {
        if object.is_whole() {
            return Ok(Some(object.clone()));
        }
        match self.read(object, version).await {
            Ok(found) => Ok(found.filter(|found| found.is_same_version(object))),
            // An aggregated API need not be able to read at a version.
            Err(error) if error.needs_relist() || matches!(error.code, 400 | 422) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// It lists by name instead of getting, because the right to list comes with every watch.
    async fn read(&self, object: &Object, version: Option<u64>) -> Result<Option<Arc<Object>>, Error> {
        let Some(resource) = self.watch.resource() else { return Ok(None) };
        let request = Request::select(&resource, &Query::default().narrowed_to(&object.key))?
            .metadata_list_only(self.watch.scope().metadata_only)
            .keeping_managed_fields(self.watch.scope().managed_fields)
            .param_if("resourceVersion", version)
            .param_if("resourceVersionMatch", version.map(|_| "Exact"));
        let found = self.watch.client().list_all(&resource, &request).await?;
        Ok(found.into_iter().find(|found| found.uid == object.uid).map(Arc::new))
    }
}
