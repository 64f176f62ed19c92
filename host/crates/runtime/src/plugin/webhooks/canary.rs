//! Has the old revision stand in for a new one that fails, and keeps count of that.

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use futures::future::maybe_done;
use kubegraft_api::model::Key;
use tokio::time::{Instant, timeout_at};

use super::{
    WebhookRevision, Webhooks,
    call::{Answer, Blame, Failure, Question},
};
use crate::plugin::Share;

/// The new revision of a rollout.
#[derive(Clone)]
pub struct Canary {
    pub revision: Arc<WebhookRevision>,
    /// The objects whose requests it gets.
    pub share: Share,
    /// Tells this rollout's failures from an earlier one's.
    pub rollout: u32,
    /// On how many objects it may fail where the old revision does not.
    pub tolerated_failures: usize,
}

/// A rollout whose new revision has failed too often, and how.
#[derive(Clone, PartialEq)]
pub struct Regression {
    pub rollout: u32,
    pub reason: String,
}

/// The failures of one rollout that the old revision did not share.
#[derive(Default)]
pub(super) struct Regressions {
    rollout: u32,
    keys: BTreeSet<Key>,
    is_certain: bool,
}

impl Regressions {
    /// Returns whether they call for a rollback now. One error or timeout could be a bad moment.
    fn add(&mut self, rollout: u32, key: &Key, blame: Blame, tolerated: usize) -> bool {
        if self.rollout != rollout {
            *self = Self { rollout, ..Self::default() };
        }
        self.is_certain |= blame == Blame::Certain || !self.keys.is_empty();
        if self.keys.len() <= tolerated {
            self.keys.insert(key.clone());
        }
        self.is_certain && self.keys.len() > tolerated
    }
}

impl Webhooks {
    /// Asks the canary, and `old` if that fails. `old` is None if the old revision has no such webhook.
    pub(super) async fn call_canary(
        &self,
        canary: &Canary,
        old: Option<&WebhookRevision>,
        question: &Question<'_>,
    ) -> Result<Answer, Failure> {
        let mut new = pin!(self.call(&canary.revision, question));
        let mut stand_in = pin!(maybe_done(async { Some(self.call(old?, question).await) }));
        // A canary that hangs would leave the old revision no time, so halfway that begins beside it.
        let halfway = Instant::now() + (question.deadline - Instant::now()) / 2;
        let answered = match timeout_at(halfway, &mut new).await {
            Ok(answered) => answered,
            Err(_) => tokio::select! {
                answered = &mut new => answered,
                () = &mut stand_in => new.await,
            },
        };
        let Err(failure) = answered else { return answered };
        stand_in.as_mut().await;
        let stood_in = stand_in.take_output().flatten();
        let is_worse = match &stood_in {
            Some(answered) => answered.is_ok() && failure.blame != Blame::None,
            None => failure.blame == Blame::Certain,
        };
        if is_worse
            && self.regressions.lock().add(canary.rollout, &question.key, failure.blame, canary.tolerated_failures)
        {
            let what = match question.webhook() {
                "" => "to convert".to_owned(),
                webhook => format!("in its webhook {webhook} on"),
            };
            let (title, Question { kind: (_, kind), key, .. }) = (canary.revision.module.title(), question);
            let reason =
                format!("{title} fails {what} {kind} {key}, where the old revision does not: {}", failure.error);
            self.regression.send_if_modified(|known| {
                let is_new = known.as_ref().is_none_or(|known| known.rollout != canary.rollout);
                if is_new {
                    *known = Some(Regression { rollout: canary.rollout, reason });
                }
                is_new
            });
        }
        stood_in.and_then(Result::ok).ok_or(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::new(None, name)
    }

    #[test]
    fn one_trap_or_two_errors_call_for_a_rollback() {
        assert!(Regressions::default().add(1, &key("a"), Blame::Certain, 0));
        let mut regressions = Regressions::default();
        assert!(!regressions.add(1, &key("a"), Blame::Doubtful, 0));
        assert!(regressions.add(1, &key("a"), Blame::Doubtful, 0));
        assert!(!regressions.add(2, &key("a"), Blame::Doubtful, 0), "the next rollout starts afresh");
    }

    #[test]
    fn tolerated_failures_count_objects() {
        let mut regressions = Regressions::default();
        assert!(["a", "a", "b", "b"].iter().all(|name| !regressions.add(1, &key(name), Blame::Certain, 2)));
        assert!(regressions.add(1, &key("c"), Blame::Certain, 2));
    }
}
