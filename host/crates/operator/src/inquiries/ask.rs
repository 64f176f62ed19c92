//! Creates an Inquiry, waits for its answers, and deletes it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use http::Method;
use kubegraft_api::{Error, interface::GoDuration};
use kubegraft_informer::client::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Answer, HOST_LABEL, Inquiry, InquirySpec, InquiryStatus, delete, request};
use crate::{
    PluginObject,
    crd::{API_VERSION, APPLY_THE_CRD},
    webhooks::has_webhooks,
};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// Nobody can tell how many hosts or standbys will answer, so they get this long after the first.
const OTHER_HOSTS_WITHIN: Duration = Duration::from_millis(500);

/// Asks in the host's namespace, and returns the answers when all of `plugins` have answered or `wait` is over.
pub async fn ask(
    client: &Client,
    namespace: &str,
    spec: &InquirySpec,
    plugins: &[&PluginObject],
    wait: Duration,
) -> Result<BTreeMap<String, Answer>> {
    let (waits_for_standbys, mut answered_at) = (plugins.iter().any(|plugin| has_webhooks(plugin)), None);
    let is_complete = |status: &InquiryStatus| {
        plugins.iter().all(|plugin| status.answers.contains_key(&plugin.name))
            && (!waits_for_standbys || answered_at.get_or_insert_with(Instant::now).elapsed() >= OTHER_HOSTS_WITHIN)
    };
    let InquiryStatus { mut answers, webhooks, .. } =
        exchange(client, namespace, json!({}), spec, wait, is_complete).await?;
    for (replica, by_plugin) in webhooks {
        for (plugin, calls) in by_plugin {
            if let Some(answer) = answers.get_mut(&plugin) {
                answer.webhooks.extend(calls.into_iter().map(|call| (replica.clone(), call)));
            }
        }
    }
    Ok(answers)
}

/// Asks in the object's own namespace. Only the plugins that reconcile its kind there answer.
pub async fn ask_as_tenant(
    client: &Client,
    namespace: &str,
    host_namespace: &str,
    spec: &InquirySpec,
    wait: GoDuration,
) -> Result<BTreeMap<String, Answer>> {
    let mut first = None;
    let is_complete = |status: &InquiryStatus| {
        !status.hosts.is_empty() && first.get_or_insert_with(Instant::now).elapsed() >= OTHER_HOSTS_WITHIN
    };
    let labels = json!({HOST_LABEL: host_namespace});
    let InquiryStatus { answers, hosts, .. } = exchange(client, namespace, labels, spec, wait.0, is_complete).await?;
    if hosts.is_empty() {
        bail!(
            "no leader answered within {wait}; check --host-namespace, and ask whoever runs the host in {host_namespace} \
             whether it is up and has the chart's tenantInquiries. It also ignores a namespace that asks too often"
        );
    }
    match hosts.into_values().find(|refusal| !refusal.is_empty()) {
        Some(refusal) => bail!("the host refused: {refusal}"),
        None => Ok(answers),
    }
}

async fn exchange(
    client: &Client,
    namespace: &str,
    labels: Value,
    spec: &InquirySpec,
    wait: Duration,
    mut is_complete: impl FnMut(&InquiryStatus) -> bool,
) -> Result<InquiryStatus> {
    let create = async {
        let metadata = json!({"generateName": "why-", "labels": labels});
        let body = json!({"apiVersion": API_VERSION, "kind": "Inquiry", "metadata": metadata, "spec": spec});
        let request = request(client, namespace, None, None).await?.with_body(Method::POST, body.to_string());
        client.send_for_json::<Inquiry>(&request).await
    };
    let name = match create.await {
        Err(error) if error.is_not_served() => bail!("there is no Inquiry CRD; {APPLY_THE_CRD}"),
        Err(error) if error.code == 403 => {
            let needs = format!("asking takes create, get and delete on inquiries.kubegraft.io in {namespace}");
            return Err(error).context(needs);
        }
        created => created.context("cannot create an Inquiry")?.metadata.name.unwrap_or_default(),
    };
    let collect = async {
        let request = request(client, namespace, Some(&name), None).await?;
        let deadline = Instant::now() + wait;
        loop {
            let status = client.send_for_json::<Inquiry>(&request).await?.status;
            if is_complete(&status) || Instant::now() >= deadline {
                return Ok::<_, Error>(status);
            }
            sleep(POLL_EVERY).await;
        }
    };
    let status = collect.await.context("cannot read the Inquiry");
    // If this fails, the host deletes the Inquiry later.
    let _ = delete(client, namespace, &name).await;
    status
}
