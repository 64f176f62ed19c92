//! Answers the Inquiries in other namespaces, each only about its own namespace.
//!
//! A tenant can create any number of them, so there is no informer here: each is looked at once as it arrives, and
//! none is kept. The host's writes are limited for each namespace.

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use futures::TryStreamExt;
use kubegraft_api::{Error, interface::Resource};
use kubegraft_common::rate_limit::{Backoff, Rate, TokenBucket};
use kubegraft_informer::client::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::{ABANDONED_AFTER, Answer, HOST_LABEL, Inquiry, InquirySpec, InquiryStatus, delete, kind, reply};
use crate::serve::OperatorContext;

const ANSWER_RATE: Rate = Rate { burst: 20, interval: Duration::from_secs(1) };
/// This is lower, because a key whose backoff was reset is retried many times in the next seconds.
const REQUEUE_RATE: Rate = Rate { burst: 5, interval: Duration::from_secs(30) };
/// An Inquiry can be as large as any object.
const PAGE_SIZE: usize = 10;
const SWEEP_PAGE_EVERY: Duration = Duration::from_secs(1);
/// Other tenants wait meanwhile.
const REPLY_WITHIN: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(5) };
/// A host that may not see other namespaces' Inquiries only looks now and then whether that has changed.
const RETRY_FORBIDDEN: Duration = Duration::from_secs(60);

/// Answers while this replica leads, and never returns.
pub(crate) async fn answer_all(context: Arc<OperatorContext>) {
    let mut term = context.term.clone();
    let mut tenants = Tenants { context: &context, answers: Buckets::default(), requeues: Buckets::default() };
    while term.wait_for(Option::is_some).await.map(drop).is_ok() {
        tokio::select! {
            () = tenants.follow() => {}
            () = sweep(&context) => {}
            Ok(()) = async { term.wait_for(Option::is_none).await.map(drop) } => {}
        }
    }
}

struct Tenants<'a> {
    context: &'a OperatorContext,
    answers: Buckets,
    requeues: Buckets,
}

impl Tenants<'_> {
    async fn follow(&mut self) {
        let mut failures = 0;
        loop {
            let result = self.list_and_watch().await;
            failures = if result.is_ok() { 0 } else { u32::saturating_add(failures, 1) };
            let result = result.inspect_err(|error| tracing::debug!(%error, "cannot watch tenants' Inquiries"));
            let is_forbidden = result.is_err_and(|error| error.code == 403);
            sleep(if is_forbidden { RETRY_FORBIDDEN } else { RETRY.jittered(failures) }).await;
        }
    }

    /// The rest of the list is read beside the watch, so that one tenant's flood does not hold up another's Inquiry.
    async fn list_and_watch(&mut self) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Event {
            #[serde(rename = "type")]
            change: String,
            object: Box<RawValue>,
        }

        let context = self.context;
        let client = context.host.home();
        let resource = client.resolve(&kind()).await?;
        let request = addressed(context, &resource)?;
        let mut limit = PAGE_SIZE;
        let mut page = client.list(&resource, &request, &mut limit).await?;
        let watch = request.clone().param("watch", true).param("allowWatchBookmarks", true);
        let watch = watch.param("resourceVersion", &page.version).param("timeoutSeconds", 1800);
        let mut events = client.watch(&resource, &watch).await?;
        loop {
            for object in std::mem::take(&mut page.items) {
                self.answer(&object.to_json(false)).await;
            }
            tokio::select! {
                frame = events.try_next() => {
                    let Some(frame) = frame? else { return Ok(()) };
                    let Event { change, object } = client.decode(&frame)?;
                    if change == "ADDED" {
                        self.answer(object.get().as_bytes()).await;
                    }
                }
                () = ready(()), if page.next.is_some() => {
                    let request = request.clone().param_if("continue", page.next.take());
                    page = client.list(&resource, &request, &mut limit).await?;
                }
            }
        }
    }

    async fn answer(&mut self, json: &[u8]) {
        let context = self.context;
        let Ok(inquiry) = serde_json::from_slice::<Inquiry>(json) else { return };
        let (Some(namespace), Some(name)) = (&inquiry.metadata.namespace, &inquiry.metadata.name) else { return };
        let is_settled = inquiry.status.hosts.contains_key(&context.identity) || inquiry.is_abandoned(context);
        if is_settled || *namespace == context.settings.namespace || !self.answers.take(namespace, ANSWER_RATE) {
            return;
        }
        let status = self.decide(namespace, &inquiry.spec);
        // A tenant can make this fail at will, so it is no warning.
        if let Ok(Err(error)) = timeout(REPLY_WITHIN, reply(context.host.home(), namespace, name, &status)).await {
            tracing::debug!(%error, namespace, "cannot answer a tenant's Inquiry");
        }
    }

    /// `namespace` is where the Inquiry is, and so the only one in which RBAC has checked its author.
    fn decide(&mut self, namespace: &str, spec: &InquirySpec) -> InquiryStatus {
        let (context, question) = (self.context, &spec.question);
        let answers = if question.namespace.as_deref() != Some(namespace) {
            Err(format!("an Inquiry in {namespace} can be only about an object in {namespace}"))
        } else if spec.requeue_failing || question.with_trace {
            Err("traces, and a requeue of all failing keys, take rights in the host's namespace".to_owned())
        } else if !spec.requeue {
            Ok(Answer::explaining(context, context.host.explain_to_tenant(question)))
        } else if self.requeues.take(namespace, REQUEUE_RATE) {
            Ok(Answer::counting(context, context.host.requeue_for_tenant(question)))
        } else {
            Err(format!(
                "{namespace} has asked for too many requeues; try again in {}s",
                REQUEUE_RATE.interval.as_secs()
            ))
        };
        let refusal = answers.as_ref().err().cloned().unwrap_or_default();
        InquiryStatus {
            answers: answers.unwrap_or_default(),
            hosts: [(context.identity.clone(), refusal)].into(),
            ..InquiryStatus::default()
        }
    }
}

/// The buckets of the namespaces that have asked lately.
#[derive(Default)]
struct Buckets(HashMap<String, TokenBucket>);

impl Buckets {
    fn take(&mut self, namespace: &str, rate: Rate) -> bool {
        let now = Instant::now();
        self.0.retain(|_, bucket| bucket.0 > now);
        self.0.entry(namespace.to_owned()).or_insert(TokenBucket(now)).try_spend(rate, now)
    }
}

/// A list of the Inquiries in all namespaces that are for this host.
fn addressed(context: &OperatorContext, resource: &Resource) -> Result<Request, Error> {
    let selector = format!("{HOST_LABEL}={}", context.settings.namespace);
    Ok(Request::to(resource, None, None, None)?.param("labelSelector", selector))
}

/// Deletes the Inquiries that their commands have left behind, and never returns.
async fn sweep(context: &OperatorContext) {
    loop {
        sleep(ABANDONED_AFTER.unsigned_abs()).await;
        if let Err(error) = sweep_once(context).await {
            tracing::debug!(%error, "cannot list tenants' Inquiries");
        }
    }
}

async fn sweep_once(context: &OperatorContext) -> Result<(), Error> {
    let client = context.host.home();
    let resource = client.resolve(&kind()).await?;
    let all = addressed(context, &resource)?.metadata_list_only(true);
    let (mut request, mut limit) = (all.clone(), PAGE_SIZE);
    loop {
        let page = client.list(&resource, &request, &mut limit).await?;
        for object in &page.items {
            let inquiry: Inquiry = serde_json::from_slice(&object.to_json(true)).unwrap_or_default();
            let is_due = inquiry.is_abandoned(context) && !object.is_terminating;
            if let Some(namespace) = object.key.namespace.as_deref().filter(|_| is_due) {
                // The next sweep tries again.
                let _ = delete(client, namespace, &object.key.name).await;
            }
        }
        let Some(next) = page.next else { return Ok(()) };
        request = all.clone().param("continue", next);
        sleep(SWEEP_PAGE_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_namespace_uses_up_only_its_own_rate_and_is_then_forgotten() {
        let mut buckets = Buckets::default();
        assert_eq!((0..1000).filter(|_| buckets.take("a", ANSWER_RATE)).count(), 20);
        assert!(buckets.take("b", ANSWER_RATE));
        sleep(Duration::from_secs(3)).await;
        assert_eq!((0..1000).filter(|_| buckets.take("a", ANSWER_RATE)).count(), 3);
        assert_eq!(buckets.0.len(), 1);
    }
}
