//! The Inquiry object, which carries the requests of `kubegraft why` and `kubegraft requeue`.
//!
//! A request and its answers travel in one object. So RBAC decides who may ask, the host opens no port, and whichever
//! replica leads is the one that answers. An Inquiry in the host's namespace may be about anything (`operators`). One in
//! any other namespace may be only about that namespace (`tenants`).

mod ask;
pub(super) mod operators;
pub(super) mod tenants;

use std::collections::BTreeMap;

use http::Method;
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kubegraft_api::{Error, interface::is_default, model::Kind};
use kubegraft_informer::client::{Client, PatchType, Request};
use kubegraft_runtime::plugin::{Explanation, Question};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::ask::{ask, ask_as_tenant};
use super::{crd::API_VERSION, serve::OperatorContext};

/// The command that made an Inquiry has exited by then.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// A tenant's Inquiry is for the hosts in the namespace that this label names.
const HOST_LABEL: &str = "kubegraft.io/host-namespace";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Inquiry {
    metadata: ObjectMeta,
    spec: InquirySpec,
    status: InquiryStatus,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InquirySpec {
    #[serde(flatten)]
    pub question: Question,
    #[serde(skip_serializing_if = "is_default")]
    pub requeue: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub requeue_failing: bool,
}

// This describes `InquirySpec`, and a test holds the two together.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
#[expect(dead_code)]
pub(super) struct InquirySpecSchema {
    #[schemars(length(max = 317))]
    api_version: String,
    #[schemars(length(max = 63))]
    kind: String,
    #[schemars(length(max = 63))]
    namespace: Option<String>,
    #[schemars(length(max = 1024))]
    name: String,
    /// The object's labels. A watch's selector may hide the object from the host.
    #[schemars(extend("additionalProperties" = {"type": "string", "maxLength": 63}))]
    labels: Option<BTreeMap<String, String>>,
    /// The only Plugin to ask. By default all are asked.
    #[schemars(length(max = 63))]
    plugin: Option<String>,
    /// Asks for the latest trace too.
    with_trace: Option<bool>,
    /// Asks for the object to be reconciled now, with its backoff reset.
    requeue: Option<bool>,
    /// Asks the same for every key that keeps failing, in place of one object. It works only in the host's namespace.
    requeue_failing: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub(super) struct InquiryStatus {
    /// The answer of each Plugin, from the replica that runs it.
    #[schemars(with = "BTreeMap<String, Map<String, Value>>")]
    answers: BTreeMap<String, Answer>,
    /// The calls of each Plugin's webhooks, by the replica that has had them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Map<String, Value>>")]
    webhooks: BTreeMap<String, BTreeMap<String, Vec<Explanation>>>,
    /// Each replica that has answered a tenant, and why it refused, if it did.
    #[serde(skip_serializing_if = "is_default")]
    hosts: BTreeMap<String, String>,
}

/// One Plugin's answer to an Inquiry.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Answer {
    pub host: String,
    pub controllers: Vec<Explanation>,
    /// How many keys it has queued, if it was asked to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeued: Option<usize>,
    /// Its webhooks' calls, each with the replica that has had them. Whoever asks collects these.
    #[serde(skip)]
    pub webhooks: Vec<(String, Explanation)>,
}

impl Inquiry {
    fn is_abandoned(&self, context: &OperatorContext) -> bool {
        let created = self.metadata.creation_timestamp.as_ref();
        created.is_some_and(|at| context.heartbeats.now().duration_since(at.0) > ABANDONED_AFTER)
    }
}

impl Answer {
    fn explaining(context: &OperatorContext, by_plugin: BTreeMap<String, Vec<Explanation>>) -> BTreeMap<String, Self> {
        Self::each(context, by_plugin, |controllers| Self { controllers, ..Self::default() })
    }

    fn counting(context: &OperatorContext, by_plugin: BTreeMap<String, usize>) -> BTreeMap<String, Self> {
        Self::each(context, by_plugin, |count| Self { requeued: Some(count), ..Self::default() })
    }

    /// Leaves out the Plugins that another host answers for.
    fn each<T>(
        context: &OperatorContext,
        mut by_plugin: BTreeMap<String, T>,
        answer: impl Fn(T) -> Self,
    ) -> BTreeMap<String, Self> {
        by_plugin.retain(|plugin, _| !context.claimed_elsewhere.lock().contains(plugin));
        by_plugin
            .into_iter()
            .map(|(plugin, it)| (plugin, Self { host: context.identity.clone(), ..answer(it) }))
            .collect()
    }
}

fn kind() -> Kind {
    Kind::new(API_VERSION, "Inquiry")
}

async fn request(client: &Client, namespace: &str, name: Option<&str>, part: Option<&str>) -> Result<Request, Error> {
    Request::to(&*client.resolve(&kind()).await?, Some(namespace), name, part)
}

async fn send(client: &Client, request: &Request) -> Result<(), Error> {
    client.send_to(&*client.resolve(&kind()).await?, request).await.map(drop)
}

/// Adds to what other hosts have answered.
async fn reply(client: &Client, namespace: &str, name: &str, status: &InquiryStatus) -> Result<(), Error> {
    let request = request(client, namespace, Some(name), Some("status")).await?;
    let request = request.with_patch(PatchType::Merge, json!({"status": status}).to_string());
    send(client, &request).await
}

async fn delete(client: &Client, namespace: &str, name: &str) -> Result<(), Error> {
    send(client, &request(client, namespace, Some(name), None).await?.with_body(Method::DELETE, "")).await
}
