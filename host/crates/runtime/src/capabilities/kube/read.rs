//! Gets and lists: from the cache when that is provably right, and otherwise live.

use std::{collections::BTreeSet, num::NonZeroUsize, sync::Arc};

use kubegraft_api::{
    Error,
    interface::Verb,
    model::{Key, Kind, Object, Query},
};
use kubegraft_informer::{
    cache::InformerHandle,
    client::{ClusterKindId, PAGE_SIZE, Request},
    route::Read,
};

use super::{
    Cluster, Credentials, Operation, list_query, options,
    pages::{Page, PageSize, Unread},
};
use crate::call::CallContext;

/// Begins the `continue` token of a confined plugin's list that asks for all namespaces at once.
const ALL_AT_ONCE: &str = "*/";

impl CallContext {
    pub(in crate::capabilities) async fn get(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
        json: Option<&[u8]>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let operation = self.begin_read(cluster, kind, json, Verb::Get).await?;
        let Operation { resource, options, .. } = &operation;
        let key = operation.key(namespace, name)?;
        operation.authorize(Verb::Get, key.namespace.as_deref(), Some(name))?;
        self.track(operation.kind_id(), |kind_id| Read::object(kind_id, &key));

        if let Some(found) = operation.cached(&key).await {
            return Ok(found.map(|object| object.to_plugins_json(options.metadata_only)));
        }

        let request = Request::to(resource, key.namespace.as_deref(), Some(name), options.subresource.as_deref())?;
        let request = options.log.iter().fold(request, |request, (name, value)| request.param(name.into(), value));
        match cluster.client.get_for_call(resource, &request.metadata_only(options.metadata_only)).await {
            Ok(reply) if operation.is_about_the_object() => {
                let object = operation.parse(&reply)?;
                operation.expect(&object);
                Ok(Some(object.to_plugins_json(options.metadata_only)))
            }
            Ok(reply) => Ok(Some(reply.into())),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(in crate::capabilities) async fn list(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        namespace: Option<&str>,
        json: Option<&[u8]>,
    ) -> Result<Page, Error> {
        let mut operation = self.begin_read(cluster, kind, json, Verb::List).await?;
        let context = operation.context.clone();
        let is_home = matches!(cluster.credentials, Credentials::Granted(None));
        let query = list_query(operation.namespace(namespace)?, &operation.options);
        let spans_namespaces = operation.resource.namespaced && query.namespace.is_none();
        let Some(tenants) = context.tenants.as_ref().filter(|_| is_home && spans_namespaces) else {
            operation.authorize(Verb::List, query.namespace.as_deref(), query.fields.only_name())?;
            self.track(operation.kind_id(), |kind_id| Read::list(kind_id, &query));
            return self.list_in(&operation, query, None).await;
        };
        // This covers the namespaces that it does not have yet, too.
        self.track(operation.kind_id(), |kind_id| Read::list(kind_id, &query));
        let token = operation.options.next.take().unwrap_or_default();
        let namespaces = tenants.served();
        let is_cached = operation.usable_watches().any(|it| it.scope().query.includes(&query) && !it.is_over_share());
        let is_cheaper_at_once = !is_cached && tenants.should_list_cluster(&operation.resource);
        if let Some(inner) = token.strip_prefix(ALL_AT_ONCE).or((token.is_empty() && is_cheaper_at_once).then_some(""))
        {
            let access = operation.resource.access(None, Verb::List, None, query.fields.only_name());
            if access.is_allowed_by(&context.manifest.rules) {
                operation.options.next = Some(inner.to_owned()).filter(|inner| !inner.is_empty());
                let Page { items, next } = self.list_in(&operation, query, Some(&namespaces)).await?;
                return Ok(Page { items, next: next.map(|inner| format!("{ALL_AT_ONCE}{inner}")) });
            }
        }

        // Otherwise "all namespaces" is the plugin's own in turn. A token says which is next.
        let (resume_at, inner) = token.split_once('/').unwrap_or_default();
        operation.options.next = Some(inner.to_owned()).filter(|inner| !inner.is_empty());
        let mut remaining = namespaces.range(resume_at.to_owned()..).peekable();
        while let Some(namespace) = remaining.next() {
            let here = list_query(Some(namespace), &operation.options);
            if !tenants.selects(namespace) {
                continue;
            }
            operation.authorize(Verb::List, Some(namespace), query.fields.only_name())?;
            // The API server's token is for one namespace, which may even have left.
            operation.options.next.take_if(|_| namespace != resume_at);
            // Where there is nothing to show, there is no need for a review.
            let is_empty = operation.options.next.is_none() && operation.is_cached_as_empty(&here).await;
            if is_empty || !tenants.confirm(namespace).await? {
                continue;
            }
            let Page { items, next } = self.list_in(&operation, here, None).await?;
            let next = next.map(|inner| format!("{namespace}/{inner}"));
            if next.is_some() || !items.is_empty() {
                return Ok(Page { items, next: next.or_else(|| remaining.peek().map(|next| format!("{next}/"))) });
            }
        }
        Ok(Page { items: Vec::new(), next: None })
    }

    /// A live list leaves out the objects that are not `within` these namespaces.
    async fn list_in(
        &self,
        operation: &Operation,
        query: Query,
        within: Option<&BTreeSet<String>>,
    ) -> Result<Page, Error> {
        let Operation { context, cluster, resource, options, .. } = operation;
        let items = options.limit.map_or(PAGE_SIZE, NonZeroUsize::get);
        let size = PageSize::new(items, context.manifest.limits.memory, options.metadata_only);
        let lists = &self.states.kube.lists;
        if let Some(unread) = options.next.as_deref().and_then(|token| lists.lock().resume(token)) {
            return Ok(lists.lock().page(unread?, size));
        }
        for watch in operation.usable_watches().filter(|watch| options.next.is_none() && watch.covers(&query)) {
            if context.may_see(watch, query.namespace.as_deref()).await?
                && context.resources.writes.are_visible_in(watch, &query).await
                && let Some(objects) = watch.list(&query).map(|objects| operation.narrowed(objects))
                && objects.iter().all(|object| object.has_json(options.metadata_only))
            {
                return Ok(lists.lock().page(Unread::cached(objects), size));
            }
        }

        let request = Request::select(resource, &query)?
            .metadata_list_only(options.metadata_only)
            .keeping_managed_fields(context.manifest.managed_fields)
            .param_if("continue", options.next.as_ref());
        let mut limit = lists.lock().live_limit(operation.kind_id(), size);
        let mut reply = cluster.client.list(resource, &request, &mut limit).await?;
        lists.lock().measure(operation.kind_id(), size, &reply.items);
        let is_within =
            |key: &Key| within.is_none_or(|all| key.namespace.as_deref().is_some_and(|it| all.contains(it)));
        reply.items.retain(|object| query.matches_in_host(object) && is_within(&object.key));
        reply.items.iter().for_each(|object| operation.expect(object));
        Ok(lists.lock().page(Unread::live(reply.items, reply.next), size))
    }

    async fn begin_read(
        &self,
        cluster: &Cluster,
        kind: &Kind,
        json: Option<&[u8]>,
        verb: Verb,
    ) -> Result<Operation, Error> {
        let operation = Operation::new(self.revision.clone(), cluster, kind, options(json, verb)?).await;
        if operation.as_ref().is_err_and(Error::is_not_served) {
            // An optional watch will see the kind's first objects.
            self.track(cluster.client.kind_id(kind), Read::everything);
        }
        operation
    }

    /// Remembers a read, if this is a reconcile and some watch would report a change to it.
    fn track(&self, kind_id: ClusterKindId, read: impl FnOnce(ClusterKindId) -> Read) {
        if let Some(tracker) = &mut *self.tracker.lock()
            && self.revision.watches.iter().any(|held| held.tracks_reads && held.watch.kind_id() == kind_id)
        {
            tracker.record(read(kind_id));
        }
    }
}

impl Operation {
    pub(super) fn kind_id(&self) -> ClusterKindId {
        self.cluster.client.kind_id(&self.resource.kind)
    }

    pub(super) fn parse(&self, reply: &[u8]) -> Result<Object, Error> {
        let parsed = Object::parse_keeping(&self.resource.kind, reply, self.context.manifest.managed_fields);
        parsed.map_err(|_| self.malformed_reply())
    }

    fn narrowed(&self, mut objects: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
        self.options.index.iter().for_each(|lookup| self.context.indexes.narrow(lookup, &mut objects));
        objects
    }

    /// Has the watches of the kind report the deletion of an object that the API server has shown, even
    /// if they never get to see it.
    pub(super) fn expect(&self, object: &Object) {
        let kind_id = self.kind_id();
        let watches = self.context.watches.iter().map(|held| &held.watch);
        for watch in watches.filter(|watch| watch.kind_id() == kind_id && watch.scope().kind == self.resource.kind) {
            watch.expect(object);
        }
    }

    /// Returns None unless some watch knows whether the object exists, and shows the plugin's own writes to it.
    pub(super) async fn cached(&self, key: &Key) -> Option<Option<Arc<Object>>> {
        for watch in self.usable_watches().filter(|watch| watch.may_hold(key)) {
            if self.context.may_see(watch, key.namespace.as_deref()).await.unwrap_or(false)
                && self.context.resources.writes.are_visible_for(watch, key).await
                && let Some(found) = watch.get(key)
                && found.as_ref().is_none_or(|object| object.has_json(self.options.metadata_only))
            {
                return Some(found);
            }
        }
        None
    }

    async fn is_cached_as_empty(&self, query: &Query) -> bool {
        let Some(watch) = self.usable_watches().find(|watch| watch.covers(query)) else { return false };
        self.context.resources.writes.are_visible_in(watch, query).await
            && watch.list(query).is_some_and(|objects| objects.is_empty())
    }

    /// The revision's watches that hold what this read asks for, in the same version.
    fn usable_watches(&self) -> impl Iterator<Item = &InformerHandle> {
        let options = &self.options;
        let kind_id = self.kind_id();
        self.context.watches.iter().map(|held| &*held.watch).filter(move |watch| {
            !options.live
                && options.subresource.is_none()
                && watch.kind_id() == kind_id
                && watch.scope().kind == self.resource.kind
                && (options.metadata_only || !watch.scope().metadata_only)
        })
    }
}
