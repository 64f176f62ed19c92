//! Watches. Each part of the reply holds the changes since the last, and then waits on the group's head.

use std::time::Duration;

use kubegraft_sdk::listen::{Part, Wait};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Group, Reply, Resource, Status,
    group::Change,
    reply,
    request::{JSON, Query, Target},
    selector::Selector,
    table,
};

const DEFAULT_SECONDS: u64 = 1800;

/// Where a watch has got to. A later version of the plugin must be able to read it.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    plural: String,
    selector: Selector,
    /// Changes up to this one are sent.
    version: u64,
    /// In milliseconds since the epoch.
    ends_at: i64,
    wants_table: bool,
    wants_bookmarks: bool,
}

pub(super) fn begin(group: &Group, target: &Target, query: &Query) -> Result<Reply, Status> {
    let lifetime = query.timeout_seconds.unwrap_or(DEFAULT_SECONDS).min(u32::MAX.into());
    let mut cursor = Cursor {
        plural: target.resource.plural.into(),
        selector: target.selector(query)?,
        version: query.version.unwrap_or(group.head()?.0.version),
        ends_at: group.backend.now().as_millisecond() + lifetime.cast_signed() * 1000,
        wants_table: query.wants_table,
        wants_bookmarks: query.wants_bookmarks && !query.wants_table,
    };
    let mut events = Vec::new();
    if query.wants_initial_events.unwrap_or(query.version.is_none()) {
        let (version, objects) = group.list(target.resource, target.namespace.as_deref())?;
        cursor.version = version;
        for object in objects {
            if let Some(object) = cursor.selected(Some(object?)) {
                cursor.send(group, &mut events, "ADDED", object);
            }
        }
        if query.wants_initial_events.is_some() {
            cursor.bookmark(&mut events, json!({"k8s.io/initial-events-end": "true"}));
        }
    }
    Ok(reply(200, JSON, cursor.advance(group, events)))
}

impl Cursor {
    /// The next part of the watch's reply.
    pub fn resume(self, group: &Group) -> Part<Self> {
        self.advance(group, Vec::new())
    }

    fn advance(mut self, group: &Group, mut events: Vec<u8>) -> Part<Self> {
        let seen = match self.catch_up(group, &mut events) {
            Ok(seen) => seen,
            Err(status) => {
                write(&mut events, "ERROR", &status.to_json());
                return Part::last(events);
            }
        };
        let Ok(left @ 1..) = u64::try_from(self.ends_at - group.backend.now().as_millisecond()) else {
            self.bookmark(&mut events, json!({}));
            return Part::last(events);
        };
        let wait = Wait { key: group.head_key(), seen: Some(seen), timeout: Duration::from_millis(left), cursor: self };
        Part { bytes: events, next: Some(wait) }
    }

    /// Returns the head that it reached, as it is stored.
    fn catch_up(&mut self, group: &Group, events: &mut Vec<u8>) -> Result<Vec<u8>, Status> {
        let (head, seen) = group.head()?;
        let expired = |version| Status::new(410, "Expired", format_args!("too old resource version: {version}"));
        if !head.remembers(self.version) {
            return Err(expired(self.version));
        }
        while self.version < head.version {
            let Change { plural, old, new } = group.change(self.version + 1)?.ok_or_else(|| expired(self.version))?;
            self.version += 1;
            // To a watcher, an object that enters or leaves its selection is added or deleted.
            match (self.selected(old), self.selected(new)) {
                _ if plural != self.plural => {}
                (None, None) => {}
                (None, Some(new)) => self.send(group, events, "ADDED", new),
                (Some(_), Some(new)) => self.send(group, events, "MODIFIED", new),
                (Some(mut old), None) => {
                    old["metadata"]["resourceVersion"] = json!(self.version.to_string());
                    self.send(group, events, "DELETED", old);
                }
            }
        }
        Ok(seen)
    }

    fn selected(&self, object: Option<Value>) -> Option<Value> {
        object.filter(|object| self.selector.matches(object))
    }

    fn send(&self, group: &Group, events: &mut Vec<u8>, event: &str, object: Value) {
        write(events, event, &if self.wants_table { table::of(object, group.backend.now()) } else { object });
    }

    fn bookmark(&self, events: &mut Vec<u8>, annotations: Value) {
        if let Some(Resource { api_version, kind, .. }) = Resource::named(&self.plural).filter(|_| self.wants_bookmarks)
        {
            let metadata = json!({"resourceVersion": self.version.to_string(), "annotations": annotations});
            write(events, "BOOKMARK", &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
        }
    }
}

fn write(events: &mut Vec<u8>, event: &str, object: &Value) {
    events.extend(format!("{{\"type\":\"{event}\",\"object\":{object}}}\n").bytes());
}
