//! The second lock: has the API server say that a plugin's account has the rights that it needs.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    api,
    api::{Client, Resource},
    capabilities::{Account, Catalog, Right},
    interface,
    interface::Verb,
    plugin::revision::{Cause, Declared, Revision, Setback},
};

/// A watch's rights are asked about again this often.
const REVIEW_EVERY: Duration = Duration::from_secs(20);
/// Without a good answer for this long, they count as revoked.
const REVIEW_LASTS: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 8;
/// Enough to show what is wrong.
const MAX_NAMED: usize = 5;

/// Reviews one account's rights. Clones know of each other's reviews.
#[derive(Clone)]
pub(crate) struct Reviewer {
    client: Client,
    account: Account,
    /// When the last review of the watches that passed was begun.
    passed_at: Arc<Mutex<Option<Instant>>>,
    /// The rights that the last review found missing.
    denied: Arc<Mutex<Vec<Right>>>,
}

impl Reviewer {
    /// `client` impersonates `account`.
    pub(super) fn new(client: Client, account: Account) -> Self {
        Self { client, account, passed_at: Arc::default(), denied: Arc::default() }
    }

    /// Whether the last review leaves time enough for the next.
    pub(super) fn is_current(&self) -> bool {
        self.passed_at.lock().is_some_and(|at| at.elapsed() < 2 * REVIEW_EVERY)
    }

    /// A kubeconfig that itself impersonates someone would override the account, silently.
    pub(super) async fn check_identity(&self) -> Result<(), Setback> {
        let expected = self.account.username();
        match self.client.username().await {
            Ok(found) if found == expected => Ok(()),
            Ok(found) => Err(Setback::lasting(
                Cause::MissingRights,
                format_args!("it would act as {found} instead of {expected}; remove `as` from the host's kubeconfig"),
            )),
            Err(error) => Err(unanswered(error)),
        }
    }

    /// Reviews the watches, and the manifest's other rights unless they may be missing.
    pub(super) async fn check_all(&self, revision: &Revision, watched: Vec<Right>) -> Result<(), Setback> {
        // While one of these is missing, asking about all the others again is a waste.
        let denied = self.denied.lock().clone();
        self.check(denied).await?;
        let (mut began, mut rights) = (Instant::now(), watched.clone());
        if !self.account.may_lack_rights {
            let confinement = &revision.grants.confinement;
            let rules: Vec<_> = revision.manifest.rules.iter().filter(|rule| rule.cluster.is_none()).collect();
            let catalog = Catalog::discover(&self.client, &rules, confinement.0.is_some()).await.map_err(unanswered)?;
            let listed = catalog.rights(&rules, confinement);
            let mut listed = listed.map_err(|error| Setback::lasting(Cause::InvalidModule, error))?;
            listed.retain(|right| !rights.contains(right));
            rights.extend(listed);
        }
        self.check(rights).await?;
        if began.elapsed() > REVIEW_EVERY {
            began = Instant::now();
            self.check(watched).await?;
        }
        *self.passed_at.lock() = Some(began);
        Ok(())
    }

    /// Ends when the account can no longer be shown to have the rights to these watches.
    pub(super) async fn until_revoked(self, watches: Vec<Declared>) -> Setback {
        let rights = || {
            let at_home = watches.iter().filter(|declared| declared.spec.cluster.is_none());
            let listed = at_home.filter_map(|declared| Some((&declared.spec, declared.watch.resource()?)));
            listed.flat_map(|(spec, resource)| rights_to_watch(spec, &resource)).collect()
        };
        loop {
            let passed_at = self.passed_at.lock().unwrap_or_else(Instant::now);
            sleep_until(passed_at + REVIEW_EVERY).await;
            let review = async {
                loop {
                    let began = Instant::now();
                    match self.check(rights()).await {
                        Err(setback) if setback.cause != Cause::MissingRights => sleep_until(began + RETRY_AFTER).await,
                        checked => return checked.map(|()| began),
                    }
                }
            };
            match timeout_at(passed_at + REVIEW_LASTS, review).await {
                Ok(Ok(began)) => *self.passed_at.lock() = Some(began),
                failed => {
                    self.passed_at.lock().take();
                    let silence = || unanswered(api::Error::unanswered("the API server has not answered for a minute"));
                    return failed.ok().and_then(Result::err).unwrap_or_else(silence);
                }
            }
        }
    }

    async fn check(&self, rights: Vec<Right>) -> Result<(), Setback> {
        let review = |right: Right| {
            let client = self.client.clone();
            async move { Ok((!client.may(&right.access()).await?).then_some(right)) }
        };
        let denied = stream::iter(rights).map(review).buffered(AT_ONCE).filter_map(|found| {
            let found: Result<Option<Right>, api::Error> = found;
            std::future::ready(found.transpose())
        });
        let rights: Vec<Right> = denied.take(MAX_NAMED + 1).try_collect().await.map_err(unanswered)?;
        let mut denied: Vec<_> = rights.iter().map(|right| right.access().to_string()).collect();
        *self.denied.lock() = rights;
        if denied.is_empty() {
            return Ok(());
        }
        if let Some(excess) = denied.get_mut(MAX_NAMED) {
            *excess = "and more".to_owned();
        }
        let Account { namespace, name, .. } = &self.account;
        let message = format!(
            "the ServiceAccount {namespace}/{name} may not {}; grant that with RBAC, which `kubegraft manifests` prints",
            denied.join(", ")
        );
        Err(Setback::passing(Cause::MissingRights, Setback::SOON, message))
    }
}

pub(super) fn rights_to_watch(spec: &interface::Watch, resource: &Resource) -> [Right; 2] {
    [Verb::List, Verb::Watch].map(|verb| Right {
        namespace: resource.scope(spec.namespace.as_deref()).map(str::to_owned),
        group: resource.kind.group().to_owned(),
        resource: resource.plural.clone(),
        name: spec.field_selector.only_name().map(str::to_owned),
        verb,
    })
}

fn unanswered(error: api::Error) -> Setback {
    let (cause, fix) = match error.code {
        403 => (Cause::MissingRights, "; grant that with RBAC"),
        _ => (Cause::ClusterUnavailable, ""),
    };
    Setback::passing(cause, Setback::SOON, format_args!("cannot check its account's rights: {error}{fix}"))
}
