//! Gets and lists: from the cache when that is provably right, and otherwise live.

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc, vec};

use super::{Cluster, Operation, options};
use crate::{
    api::{Error, PAGE_SIZE, Request, Topic},
    cache::Watch,
    capabilities::{Call, Purpose},
    interface::Verb,
    model::{Kind, Object, Query},
    route::Read,
};

/// A page from the cache ends early once it is this large.
const PAGE_BYTES: usize = 4 << 20;
const MAX_OPEN_LISTS: usize = 16;
/// Sets our `continue` tokens apart from the API server's, which are base64.
const CACHED_TOKEN: &str = "cached:";

/// Part of a list.
pub(crate) struct Page {
    pub items: Vec<Vec<u8>>,
    pub next: Option<String>,
}

/// The unread rest of cached lists, so that all pages of one show the same moment.
#[derive(Default)]
pub(crate) struct OpenLists {
    rests: BTreeMap<u64, vec::IntoIter<Arc<Object>>>,
    opened: u64,
}

impl Call {
    pub(in crate::capabilities) async fn get(
        &mut self,
        cluster: &Cluster,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
        json: Option<&[u8]>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let operation = self.begin_read(cluster, kind, json, Verb::Get).await?;
        let Operation { context, resource, options, .. } = &operation;
        let key = operation.key(namespace, name)?;
        operation.authorize(Verb::Get, key.namespace.as_deref(), Some(name))?;
        self.track(operation.topic(), |topic| Read::object(topic, &key));

        for watch in operation.usable_watches().filter(|watch| watch.may_hold(&key)) {
            if context.belongings.writes.are_visible(watch, |target| target.may_be(&key)).await
                && let Some(found) = watch.get(&key)
            {
                return Ok(found.map(|object| object.to_json(options.metadata_only)));
            }
        }

        let request = Request::to(resource, key.namespace.as_deref(), Some(name), options.subresource.as_deref())?;
        match cluster.client.send_to(resource, &request.metadata_only(options.metadata_only)).await {
            Ok(reply) if operation.is_about_the_object() => {
                let object = Object::parse(kind, &reply).map_err(|_| operation.malformed_reply())?;
                Ok(Some(object.to_json(options.metadata_only)))
            }
            Ok(reply) => Ok(Some(reply.into())),
            Err(error) if error.code == 404 && !error.is_not_served() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(in crate::capabilities) async fn list(
        &mut self,
        cluster: &Cluster,
        kind: &Kind,
        namespace: Option<&str>,
        json: Option<&[u8]>,
    ) -> Result<Page, Error> {
        let mut operation = self.begin_read(cluster, kind, json, Verb::List).await?;
        let context = operation.context.clone();
        let own = context.grants.confinement.within(None).filter(|_| cluster.is_home());
        let spans_namespaces = operation.resource.namespaced && operation.namespace(namespace)?.is_none();
        let Some(namespaces) = own.filter(|_| spans_namespaces) else {
            return self.list_in(&operation, namespace).await;
        };

        // For a confined plugin, "all namespaces" is its own in turn. A token says which is next.
        let token = operation.options.next.take().unwrap_or_default();
        let (resume_at, inner) = token.split_once('/').unwrap_or_default();
        operation.options.next = Some(inner.to_owned()).filter(|inner| !inner.is_empty());
        let mut remaining = namespaces.range(resume_at.to_owned()..).peekable();
        while let Some(namespace) = remaining.next() {
            let Page { items, next } = self.list_in(&operation, Some(namespace)).await?;
            let next = next.map(|inner| format!("{namespace}/{inner}"));
            if next.is_some() || !items.is_empty() {
                return Ok(Page { items, next: next.or_else(|| remaining.peek().map(|next| format!("{next}/"))) });
            }
            operation.options.next = None;
        }
        Ok(Page { items: Vec::new(), next: None })
    }

    async fn list_in(&mut self, operation: &Operation<'_>, namespace: Option<&str>) -> Result<Page, Error> {
        let Operation { context, cluster, resource, options, .. } = operation;
        let query = Query {
            namespace: operation.namespace(namespace)?.map(str::to_owned),
            labels: options.label_selector.clone().unwrap_or_default(),
            fields: options.field_selector.clone().unwrap_or_default(),
            owner_uid: options.owner_uid.clone(),
        };
        operation.authorize(Verb::List, query.namespace.as_deref(), query.fields.only_name())?;
        self.track(operation.topic(), |topic| Read::list(topic, &query));

        let mut limit = options.limit.map_or(PAGE_SIZE, NonZeroUsize::get);
        if let Some(id) = options.next.as_deref().and_then(|token| token.strip_prefix(CACHED_TOKEN)) {
            let rest = self.lists.take(id)?;
            return Ok(self.lists.page(rest, limit, options.metadata_only));
        }
        for watch in operation.usable_watches().filter(|watch| options.next.is_none() && watch.covers(&query)) {
            if context.belongings.writes.are_visible(watch, |target| target.may_be_in(&query)).await
                && let Some(objects) = watch.list(&query)
            {
                return Ok(self.lists.page(objects.into_iter(), limit, options.metadata_only));
            }
        }

        let request = Request::select(resource, &query)?
            .metadata_list_only(options.metadata_only)
            .param_if("continue", options.next.as_ref());
        let page = cluster.client.list(resource, &request, &mut limit).await?;
        let items = page.items.iter().filter(|object| query.matches_owner(object));
        Ok(Page { items: items.map(|object| object.to_json(options.metadata_only)).collect(), next: page.next })
    }

    async fn begin_read<'a>(
        &mut self,
        cluster: &'a Cluster,
        kind: &Kind,
        json: Option<&[u8]>,
        verb: Verb,
    ) -> Result<Operation<'a>, Error> {
        let operation = Operation::new(self.context()?.clone(), cluster, kind, options(json, verb)?).await;
        if operation.as_ref().is_err_and(Error::is_not_served) {
            // An optional watch will see the kind's first objects.
            self.track(cluster.client.topic(kind), Read::everything);
        }
        operation
    }

    /// Remembers a read, if this is a reconcile and some watch would report a change to it.
    fn track(&mut self, topic: Topic, read: impl FnOnce(Topic) -> Read) {
        if let Some((context, Purpose::Reconcile(Some(tracker)))) = &mut self.scope
            && context.watches.iter().any(|watched| watched.tracks_reads && watched.watch.topic() == topic)
        {
            tracker.record(read(topic));
        }
    }
}

impl Operation<'_> {
    pub(super) fn topic(&self) -> Topic {
        self.cluster.client.topic(&self.resource.kind)
    }

    /// The revision's watches that hold what this read asks for, in the same version.
    fn usable_watches(&self) -> impl Iterator<Item = &Watch> {
        let (options, topic) = (&self.options, self.topic());
        self.context.watches.iter().map(|watched| &*watched.watch).filter(move |watch| {
            !options.live
                && options.subresource.is_none()
                && watch.topic() == topic
                && watch.scope().kind == self.resource.kind
                && (options.metadata_only || !watch.scope().metadata_only)
        })
    }
}

impl OpenLists {
    fn take(&mut self, id: &str) -> Result<vec::IntoIter<Arc<Object>>, Error> {
        let expired =
            || Error::new(410, "Expired", "this `continue` token was used before or is from another call; list again");
        id.parse().ok().and_then(|id| self.rests.remove(&id)).ok_or_else(expired)
    }

    fn page(&mut self, mut rest: vec::IntoIter<Arc<Object>>, limit: usize, metadata_only: bool) -> Page {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while items.len() < limit
            && bytes < PAGE_BYTES
            && let Some(object) = rest.next()
        {
            let json = object.to_json(metadata_only);
            bytes += json.len();
            items.push(json);
        }
        if rest.len() == 0 {
            return Page { items, next: None };
        }
        if self.rests.len() == MAX_OPEN_LISTS {
            self.rests.pop_first();
        }
        self.opened += 1;
        self.rests.insert(self.opened, rest);
        Page { items, next: Some(format!("{CACHED_TOKEN}{}", self.opened)) }
    }
}
