//! Decides which revision gets a key that was woken, if any does.
//!
//! A child, a router or a tracked read can wake any key, also one whose object the primary watch leaves
//! out. Such an object is not reconciled, unless it is being deleted, still has this plugin's finalizer, and no
//! other plugin selects it. Nobody else would remove that finalizer.

mod lookup;
mod peers;

use std::{sync::Arc, time::Duration};

use kubegraft_api::{
    Error,
    model::{Key, Kind, Object},
};
use kubegraft_informer::{
    cache::{InformerHandle, ResolvedScope},
    route::{self, ControllerQueue, Route},
};
use tokio::time::Instant;

pub(super) use self::peers::Selections;
use self::{
    lookup::{LiveObject, look_up},
    peers::Peers,
};
use super::{
    Analysis, PluginState,
    limiter::CallPermit,
    revision::ActiveRevision,
    rollout::{OldCall, Turn},
};

/// Before finalizing a deselected object, wait this long in case a plugin in another host selects it.
const HEAD_START: Duration = Duration::from_secs(3);
/// How soon a key is looked at again while the old revision ends its call, or its objects are being restored.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// What to do with a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    /// The primary watch selects its object, or it has none.
    Reconcile,
    /// Its object is no longer selected, and waits for this plugin's finalizer.
    Finalize,
    /// It is too early to tell.
    Wait(Duration),
    /// Its object is outside the primary watch's selectors or the plugin's namespaces.
    NotSelected,
    /// The revision is being rolled back, and the next one will take the key.
    RollingBack,
    /// The revision has another queue for this controller, and takes its keys from there.
    OtherQueue,
    /// Slow start has yet to give the key to the only revision that runs, and will queue it then.
    NotAdmitted,
}

/// The revision that a key goes to, and what that revision is to do with it.
pub(super) struct Assignment {
    pub revision: Arc<ActiveRevision>,
    /// The rollout analysis of that revision, if one is under way.
    pub analysis: Option<Arc<Analysis>>,
    /// An error means that the API server could not be asked about the object.
    pub decision: Result<Decision, Error>,
    /// It keeps a swap from running `start` until the key is done.
    pub permit: CallPermit,
    _old_call: Option<OldCall>,
}

impl PluginState {
    /// Decides which revision on this replica gets a key that has left `queue`. Every reason for a key to be one
    /// revision's and not another's is weighed here. It returns None if no revision runs.
    pub(super) async fn assign(&self, queue: &Arc<ControllerQueue>, key: &Key) -> Option<Assignment> {
        loop {
            let (revisions, analysis) = (self.revisions(), self.analysis.read().clone());
            let route = revisions.iter().find_map(|revision| revision.primary_of(queue));
            let choose = || match route {
                Some(route) => self.revision_for(route.primary.kind(), key),
                None => self.current.read().clone(),
            };
            let (mut revision, permit) = self.admit(choose).await?;
            // A swap or a step may have come while the call waited for its permit.
            if self.analysis.read().as_ref().map(Arc::as_ptr) != analysis.as_ref().map(Arc::as_ptr) {
                continue;
            }
            let mut turn = analysis.as_ref().zip(route).map(|(analysis, route)| analysis.turn(route, key));
            if let (Some(analysis), Some(turn)) = (&analysis, &turn) {
                let is_new = !matches!(turn, Turn::Old(_)) || analysis.runs_alone();
                if is_new != Arc::ptr_eq(&revision, &analysis.candidate) {
                    revision = if is_new { analysis.candidate.clone() } else { revisions[0].clone() };
                }
            }
            let analysis = analysis.filter(|analysis| Arc::ptr_eq(&analysis.candidate, &revision));
            let is_rolling_back = analysis.as_ref().is_some_and(|analysis| analysis.rollback_reason().is_some());
            let is_restoring = self.restoring.read().as_ref().is_some_and(|rollout| rollout.is_restoring(key));
            let decision = match (revision.primary_of(queue), &turn) {
                _ if is_rolling_back => Ok(Decision::RollingBack),
                (None, _) => Ok(Decision::OtherQueue),
                (_, Some(Turn::Old(_))) if analysis.is_some() => Ok(Decision::NotAdmitted),
                (_, turn) if is_restoring || matches!(turn, Some(Turn::NotYet)) => Ok(Decision::Wait(LOOK_AGAIN)),
                (Some(primary), _) => self.decide(&revision, primary, key).await,
            };
            let _old_call = if let Some(Turn::Old(call)) = &mut turn { call.take() } else { None };
            return Some(Assignment { revision, analysis, decision, permit, _old_call });
        }
    }

    /// The canary if it has been given the key, and otherwise the current revision.
    pub(super) fn revision_for(&self, kind: &Kind, key: &Key) -> Option<Arc<ActiveRevision>> {
        let current = self.current.read().clone()?;
        let canary = self.analysis.read().clone().filter(|analysis| analysis.has_key(kind, key));
        Some(canary.map_or(current, |analysis| analysis.candidate.clone()))
    }

    /// Tells the host's other plugins what the running revisions select. With none, what was last published
    /// stands, since the objects of a plugin that is suspended are still its own.
    pub(super) fn publish_selection(&self) {
        let revisions = self.revisions();
        if !revisions.is_empty() {
            self.selections.publish(&self.plugin, &revisions);
        }
    }

    /// `route` is a primary route of `revision`.
    async fn decide(&self, revision: &ActiveRevision, route: &Route, key: &Key) -> Result<Decision, Error> {
        if route.primary.takes_any_key {
            let is_own = key.namespace.as_deref().is_none_or(|namespace| revision.context.selects_namespace(namespace));
            return Ok(if is_own { Decision::Reconcile } else { Decision::NotSelected });
        }
        let watch = &*route.watch;
        let Some(scope) = route.primary.scope_for(key) else { return Ok(Decision::NotSelected) };
        if !revision.context.may_see(watch, key.namespace.as_deref()).await? {
            return Ok(Decision::NotSelected);
        }
        let has_no_selector = scope.query.must_contain(key);
        if has_no_selector && !route.filters.iter().any(route::is_opt_in) {
            return Ok(Decision::Reconcile);
        }
        // The plugin may itself have just changed the object's labels.
        let writes = &revision.context.resources.writes;
        let cached = match has_no_selector {
            true => Some(watch.peek(key)),
            false => writes.are_visible_for(watch, key).await.then(|| watch.get(key)).flatten(),
        };
        if let Some(object) =
            cached.filter(|object| !object.as_ref().is_some_and(|it| route.is_deselected_with_finalizer(it)))
        {
            self.note_reconcile(revision, route, watch, key, object.as_deref());
            return Ok(Decision::Reconcile);
        }

        let Some(found) = look_up(watch.client(), &scope, key).await? else {
            self.note_reconcile(revision, route, watch, key, None);
            return Ok(if scope.query.may_contain(key) { Decision::Reconcile } else { Decision::NotSelected });
        };
        if !route.is_deselected_with_finalizer(&found.object)
            && found.is_selected_by(watch.client(), &scope, &scope.query).await?
        {
            self.note_reconcile(revision, route, watch, key, Some(&found.object));
            return Ok(Decision::Reconcile);
        }
        let mut ours = route.primary.finalizers_on(&found.object);
        ours.retain(|name| match self.selections.adopter(watch.kind_id(), &found.object, name) {
            Some(adopter) => adopter == self.plugin,
            None => found.was_added_by(name, &self.plugin),
        });
        if ours.is_empty() || !found.object.is_terminating {
            return Ok(Decision::NotSelected);
        }
        self.decide_on_finalizing(route, watch, &scope, &found, &ours).await
    }

    async fn decide_on_finalizing(
        &self,
        route: &Route,
        watch: &InformerHandle,
        scope: &ResolvedScope,
        found: &LiveObject,
        finalizers: &[String],
    ) -> Result<Decision, Error> {
        let Peers { queries, are_loading } = self.selections.peers_of(&self.plugin, watch, &found.object, finalizers);
        for query in &queries {
            if found.is_selected_by(watch.client(), scope, query).await? {
                return Ok(Decision::NotSelected);
            }
        }
        let since = *route.queue.finalizing.lock().entry(found.object.key.clone()).or_insert_with(Instant::now);
        Ok(match HEAD_START.checked_sub(since.elapsed()) {
            _ if are_loading => Decision::Wait(HEAD_START),
            Some(rest) => Decision::Wait(rest),
            None => Decision::Finalize,
        })
    }

    /// Reconciling an object makes the declared finalizers on it this plugin's, whoever wrote them.
    fn note_reconcile(
        &self,
        revision: &ActiveRevision,
        route: &Route,
        watch: &InformerHandle,
        key: &Key,
        object: Option<&Object>,
    ) {
        for finalizer in &route.primary.finalizers {
            match object {
                None => self.selections.forget(watch.kind_id(), key, finalizer),
                Some(object) if revision.context.grants.is_dry_run || !route::opts_in(&route.filters, object) => {}
                Some(object) if !object.finalizers().contains(finalizer) => {}
                Some(object) => self.selections.adopt(watch.kind_id(), object, finalizer, &self.plugin),
            }
        }
    }
}
