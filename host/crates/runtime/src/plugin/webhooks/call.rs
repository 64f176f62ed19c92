//! One call of a webhook, and what is kept of it.

use std::{sync::Arc, time::Duration};

use kubegraft_api::{
    interface::{GoDuration, WebhookKind},
    model::{Key, Kind},
};
use kubegraft_sandbox::Fault;
use serde_json::value::RawValue;
use tokio::{
    sync::SemaphorePermit,
    time::{Instant, timeout_at},
};
use tracing::Instrument;

use super::{
    WebhookRevision, Webhooks,
    answer::{Verdict, check_converted},
};
use crate::{
    call::{Call, Finished, Purpose},
    journal::{Blob, CallResult, RecordedReview, Review},
    plugin::work::Reconciled,
};

/// A call's own limit on time comes first, and says more.
const SLACK: Duration = Duration::from_millis(20);

/// What the API server asks.
pub(super) struct Question<'a> {
    pub review: Review,
    /// The type of an admission webhook, and the request's object.
    pub admission: Option<(WebhookKind, Option<&'a RawValue>)>,
    /// The object's group and kind. Of several objects, this and the key are those of the first.
    pub kind: (&'a str, &'a str),
    pub key: Key,
    pub summary: String,
    pub deadline: Instant,
}

/// One of the two is set, by what was asked.
pub(super) struct Answer {
    pub verdict: Option<Verdict>,
    pub converted: Vec<Blob>,
}

pub(super) struct Failure {
    /// It holds no secret.
    pub error: String,
    pub blame: Blame,
}

/// How much a failure says against the revision.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blame {
    /// A server was down, or the host was too busy.
    None,
    /// It may not happen again.
    Doubtful,
    /// It trapped, or broke the interface.
    Certain,
}

/// The name under which a webhook's calls about one kind are in the history.
pub(super) fn history_name(webhook: &str, (group, kind): (&str, &str)) -> Arc<str> {
    format!("webhook.{webhook}.{kind}.{group}").into()
}

impl Question<'_> {
    /// It is empty for a conversion.
    pub fn webhook(&self) -> &str {
        match &self.review {
            Review::Admit { webhook, .. } => webhook,
            Review::Convert { .. } => "",
        }
    }

    pub fn kind_of(kind: &Kind) -> (&str, &str) {
        (kind.group(), &kind.kind)
    }
}

impl Webhooks {
    pub(super) async fn call(&self, revision: &WebhookRevision, question: &Question<'_>) -> Result<Answer, Failure> {
        let webhook = Some(question.webhook()).filter(|name| !name.is_empty()).unwrap_or("conversion");
        let (plugin, id) = (&*self.state.plugin, format!("{:016x}", fastrand::u64(..)));
        let span = tracing::error_span!("webhook", plugin, webhook, key = %question.key, call_id = id);
        let call = async {
            let slots = self.slots.acquire_many(revision.module.pool_slots()).await;
            self.call_now(revision, question, id, slots.ok()).await
        };
        timeout_at(question.deadline + SLACK, call.instrument(span.clone())).await.unwrap_or_else(|_| {
            let error = "the host had no instance or memory to spare for it in time".to_owned();
            tracing::error!(parent: &span, error, "webhook failed");
            Err(Failure { error, blame: Blame::None })
        })
    }

    async fn call_now(
        &self,
        revision: &WebhookRevision,
        question: &Question<'_>,
        id: String,
        slots: Option<SemaphorePermit<'_>>,
    ) -> Result<Answer, Failure> {
        let (began, context) = (Instant::now(), revision.context());
        let allowed = Duration::from_millis((question.deadline - began).as_millis() as u64);
        let call = Call::new(&context, Purpose::Webhook, self.state.journal(&context)).within(allowed);
        let Finished { returned, record, .. } = call.review(&revision.module, &question.review).await;
        drop(slots);
        let took = began.elapsed();

        let mut result = CallResult::of(&returned);
        let mut blame = match &returned {
            _ if record.met_outage() => Blame::None,
            Err(Fault::Timeout(_)) | Ok(Err(_)) => Blame::Doubtful,
            _ => Blame::Certain,
        };
        let backtrace = returned.as_ref().err().and_then(Fault::backtrace).map(str::to_owned);
        match &returned {
            Err(Fault::Timeout(GoDuration(limit))) if *limit == allowed => {
                let limit = GoDuration(allowed);
                result =
                    CallResult::Crashed(format!("it did not answer within the {limit} that the API server left it"));
            }
            Err(Fault::Trap { .. } | Fault::Memory(_)) => _ = revision.metrics[question.webhook()].panics.inc(),
            _ => {}
        }
        let returned = returned.ok().and_then(Result::ok);
        let mut answer = returned.as_ref().and_then(|returned| {
            let checked = check(question, returned);
            checked.map_err(|error| (result, blame) = (CallResult::Crashed(format!("{error:#}")), Blame::Certain)).ok()
        });

        let mut redacted = result.clone();
        let verdict = answer.as_mut().and_then(|answer| answer.verdict.as_mut());
        let redactor = || self.state.redactor_of(&context, question.review.documents(), &record.steps);
        let (mut changes, mut warnings) = (String::new(), Vec::new());
        if let Some(verdict) = verdict {
            if verdict.has_text() {
                verdict.redact(&mut redactor());
            }
            let admission = &verdict.admission;
            result = if admission.allowed { CallResult::Allowed } else { CallResult::Denied(admission.reasons()) };
            (redacted, changes, warnings) = (result.clone(), verdict.changes(), admission.warnings.clone());
        } else if answer.is_none() {
            redactor().result(&mut redacted);
        }
        let answer = answer.ok_or_else(|| {
            let error = redacted.error().or(redacted.stop()).unwrap_or_default().to_owned();
            tracing::error!(error, backtrace, digest = revision.module.digest(), "webhook failed");
            Failure { error, blame }
        });
        if answer.is_ok() {
            tracing::debug!(result = %redacted, "webhook answered");
        }

        // The API server converts on every read, and that would push all else out of the history.
        if question.admission.is_some() || answer.is_err() || self.state.traces_successes() {
            let review = record
                .env
                .is_some()
                .then(|| RecordedReview { asked: question.review.clone(), returned: returned.unwrap_or_default() });
            let mut reconciled = Reconciled {
                controller: history_name(question.webhook(), question.kind),
                key: question.key.clone(),
                id,
                took,
                woken_by: vec![question.summary.clone()],
                record,
                dry_run_changes: Vec::new(),
                result,
                review,
            };
            reconciled.record.warnings.extend(warnings);
            self.state.add_to_history((&revision.module, &context), reconciled, redacted, changes).await;
        }
        answer
    }
}

fn check(question: &Question, returned: &[Blob]) -> anyhow::Result<Answer> {
    match (&question.review, question.admission) {
        (Review::Convert { api_version, objects }, _) => {
            check_converted(objects, returned, api_version)?;
            Ok(Answer { verdict: None, converted: returned.to_vec() })
        }
        (Review::Admit { .. }, admission) => {
            let (kind, object) = admission.expect("an admission has a type");
            Ok(Answer { verdict: Some(Verdict::parse(&returned[0], kind, object)?), converted: Vec::new() })
        }
    }
}
