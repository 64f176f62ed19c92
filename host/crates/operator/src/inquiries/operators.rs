//! Answers the Inquiries in the host's own namespace, which may be about any object.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kubegraft_api::{
    Error,
    model::{Object, Query},
};
use kubegraft_informer::cache::{InformerHandle, Scope};
use tokio::time::timeout;

use super::{Answer, Inquiry, InquirySpec, InquiryStatus, delete, kind, reply};
use crate::serve::OperatorContext;

const RESYNC_EVERY: Duration = Duration::from_secs(2);

/// Answers for the controllers while this replica leads, and always for the webhooks. It never returns. A host that may not see Inquiries still runs.
pub(crate) async fn answer_all(context: Arc<OperatorContext>) {
    let query = Query { namespace: Some(context.settings.namespace.clone()), ..Query::default() };
    let watch = InformerHandle::unshared(context.host.home(), Scope::new(kind(), query, false));
    let (changed, _subscription) = watch.changes();
    let mut answered = HashSet::new();
    loop {
        let is_leader = context.term.borrow().is_some();
        let inquiries = if is_leader || context.webhooks.is_open() { watch.snapshot() } else { Vec::new() };
        answered.retain(|(uid, _)| inquiries.iter().any(|inquiry| inquiry.uid == *uid));
        for inquiry in &inquiries {
            let id = (inquiry.uid.clone(), is_leader);
            match reconcile(&context, inquiry, !answered.contains(&id), is_leader).await {
                // The same write would be refused again.
                Err(error) if matches!(error.code, 400 | 403 | 413 | 422) => {
                    tracing::warn!(%error, "cannot answer an Inquiry");
                }
                Err(error) if !error.is_not_found() => {
                    tracing::warn!(%error, "cannot answer an Inquiry yet");
                    continue;
                }
                _ => {}
            }
            answered.insert(id);
        }
        let _ = timeout(RESYNC_EVERY, changed.notified()).await;
    }
}

async fn reconcile(context: &OperatorContext, object: &Object, is_new: bool, is_leader: bool) -> Result<(), Error> {
    let OperatorContext { host, settings, .. } = context;
    let inquiry: Inquiry = serde_json::from_slice(&object.to_json(!is_new)).unwrap_or_default();
    if is_new {
        let mut webhooks = host.explain_webhooks(&inquiry.spec.question);
        webhooks.retain(|_, calls| !calls.is_empty() && !inquiry.spec.requeue);
        if !is_leader && webhooks.is_empty() {
            return Ok(());
        }
        let answers = match &inquiry.spec {
            _ if !is_leader => BTreeMap::new(),
            InquirySpec { question, requeue_failing: true, .. } => {
                Answer::counting(context, host.requeue_failing(question))
            }
            InquirySpec { question, requeue: true, .. } => Answer::counting(context, host.requeue(question)),
            InquirySpec { question, .. } => Answer::explaining(context, host.explain(question)),
        };
        let webhooks = (!webhooks.is_empty()).then(|| (context.identity.clone(), webhooks)).into_iter().collect();
        let status = InquiryStatus { answers, webhooks, ..InquiryStatus::default() };
        // A standby may say what it has seen, though it may change nothing else.
        let client = if is_leader { host.home().clone() } else { host.home().clone().fenced(None) };
        reply(&client, &settings.namespace, &object.key.name, &status).await?;
    } else if is_leader && inquiry.is_abandoned(context) {
        delete(host.home(), &settings.namespace, &object.key.name).await?;
    }
    Ok(())
}
