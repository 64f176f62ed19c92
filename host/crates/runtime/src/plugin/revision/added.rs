//! The keys and the watches that a revision adds while it runs.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use kubegraft_api::{
    Error,
    interface::{Mapping, Watch},
    model::{Key, clip},
};
use kubegraft_informer::{
    cache::{Bodies, Cache, Subscription},
    route::Route,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{ActiveRevision, missing_rule, watches::scope_of};
use crate::{capabilities::manager::Controllers, plugin::work::router::MAX_QUEUED_KEYS};

const MAX_WATCHES: usize = 128;

/// It gets events until it is dropped.
type RunningRoute = (Arc<Route>, Subscription, AbortOnDropHandle<()>);

pub(super) struct AddedWatches {
    /// No review of the account has covered them, so they share nothing, and the API server judges each itself.
    cache: Arc<Cache>,
    routes: Mutex<Vec<RunningRoute>>,
}

impl AddedWatches {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: cache.unshared(), routes: Mutex::default() }
    }

    pub fn routes(&self) -> Vec<Arc<Route>> {
        self.routes.lock().iter().map(|(route, ..)| route.clone()).collect()
    }

    pub fn clear(&self) {
        self.routes.lock().clear();
    }
}

impl ActiveRevision {
    fn position_of(&self, controller: &str) -> Result<usize, Error> {
        let position = self.context.manifest.controllers.iter().position(|it| it.name == controller);
        position.ok_or_else(|| Error::bad_request(format_args!("there is no controller {:?}", clip(controller, 100))))
    }
}

#[async_trait]
impl Controllers for ActiveRevision {
    fn enqueue(&self, controller: &str, key: &Key, after: Duration) -> Result<(), Error> {
        let Route { primary, queue, .. } = &*self.routes[self.position_of(controller)?][0];
        let Some(key) = primary.key(key.namespace.as_deref(), &key.name) else { return Ok(()) };
        if queue.workqueue.len() < MAX_QUEUED_KEYS || primary.find(&key).is_some() {
            queue.workqueue.wake_after(&key, after);
        } else {
            tracing::warn!("the queue holds {MAX_QUEUED_KEYS} keys, so a key that names no object is dropped");
        }
        Ok(())
    }

    async fn add_watch(&self, controller: &str, spec: Watch) -> Result<(), Error> {
        let (position, context) = (self.position_of(controller)?, &self.context);
        let manifest = &context.manifest;
        manifest.check_watch(&manifest.controllers[position], &spec).map_err(Error::bad_request)?;
        let (Some(mapping @ Mapping::Router { name }), None, []) = (&spec.map, &spec.cluster, &spec.filters[..]) else {
            return Err(Error::bad_request("an added watch must be of the home cluster, with a router and no filter"));
        };
        if let Some(known) = self.routed(name) {
            known.resync().await;
            return Ok(());
        }
        let resource = match context.home.resolve(&spec.kind()).await {
            Err(error) if error.is_not_served() && spec.optional => None,
            resolved => Some(resolved?),
        };
        if let Some(missing) = resource.as_ref().and_then(|it| missing_rule(&spec, it, &manifest.rules)) {
            return Err(Error::forbidden(missing));
        }

        let mut added = self.added.routes.lock();
        if added.len() >= MAX_WATCHES {
            return Err(Error::new(429, "TooManyRequests", format_args!("a revision may add {MAX_WATCHES} watches")));
        }
        let open =
            |namespaces| self.added.cache.watch(&context.home, scope_of(&spec, manifest), Bodies::All, namespaces);
        let watch = match context.tenants.as_ref().filter(|_| resource.is_none_or(|resource| resource.namespaced)) {
            Some(tenants) => tenants.watch(Vec::new(), |namespaces| open(Some(namespaces))),
            None => open(None),
        };
        let (primary, rules) = (&self.routes[position][0], manifest.rules.clone());
        let route = Arc::new(Route {
            watch,
            kind: spec.kind.as_str().into(),
            primary: primary.primary.clone(),
            is_primary: false,
            filters: Vec::new(),
            mapping: mapping.clone(),
            queue: primary.queue.clone(),
            readers: Vec::new(),
            router_queue: primary.router_queue.clone(),
            missed_event: Notify::new(),
            revision: self.id,
            is_allowed: Box::new(move |resource| missing_rule(&spec, resource, &rules).is_none()),
        });
        let subscription = route.subscribe();
        // An informer that another added watch has started holds objects already.
        let (resync, catch_up) =
            (route.resync(), super::active::catch_up(route.clone(), primary.clone(), self.module.clone()));
        let task = tokio::spawn(async move {
            resync.await;
            catch_up.await;
        });
        added.push((route, subscription, AbortOnDropHandle::new(task)));
        Ok(())
    }
}
