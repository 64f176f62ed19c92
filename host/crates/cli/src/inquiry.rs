//! What `kubegraft why` and `kubegraft requeue` share: naming an object, and asking the host as whoever the user may.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use clap::Args;
use kubegraft_api::{Error, interface::GoDuration};
use kubegraft_informer::client::Client;
use kubegraft_operator::{
    PluginObject,
    inquiries::{self, Answer, InquirySpec},
};
use kubegraft_runtime::plugin::Question;
use serde_json::Value;

use super::{ClusterFlags, HOST_NAMESPACE, status};

#[derive(Args)]
pub(super) struct InquiryFlags {
    /// The object's namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The host's namespace
    #[arg(long, value_name = "NAMESPACE", default_value = HOST_NAMESPACE)]
    host_namespace: String,
    /// Ask only this Plugin
    #[arg(long, value_name = "NAME")]
    pub plugin: Option<String>,
    /// How long to wait for the leader
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: GoDuration,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

pub(super) struct Answers {
    pub by_plugin: BTreeMap<String, Answer>,
    /// The Plugins that were asked. It is None for a tenant, who cannot see them.
    pub plugins: Option<Vec<PluginObject>>,
}

pub(super) fn kind_and_name(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'));
    parts.map(|(kind, name)| (kind.to_owned(), name.to_owned())).ok_or("write KIND/NAME, and any namespace after -n")
}

impl InquiryFlags {
    pub async fn question(&self, client: &Client, (kind, name): &(String, String)) -> Result<Question> {
        let resource = client.resolve_alias(kind).await?;
        let namespace = self.namespace.as_deref().unwrap_or(client.namespace());
        // The host can say much without them, so it is no error if this user may not read the object.
        let object = client.get::<Value>(&resource.kind, namespace, name).await.ok().flatten();
        let labels = |object: Value| serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default();
        Ok(Question {
            api_version: resource.kind.api_version.clone(),
            kind: resource.kind.kind.clone(),
            namespace: resource.scope(Some(namespace)).map(str::to_owned),
            name: name.clone(),
            labels: object.map(labels),
            plugin: self.plugin.clone(),
            with_trace: false,
        })
    }

    /// Asks in the host's namespace, or else, if RBAC refuses that, as a tenant of the object's.
    pub async fn ask(&self, client: &Client, spec: &InquirySpec) -> Result<Answers> {
        let is_forbidden = |error: &anyhow::Error| error.downcast_ref::<Error>().is_some_and(|error| error.code == 403);
        let own = spec.question.namespace.as_ref().filter(|own| **own != self.host_namespace);
        match (self.ask_as_operator(client, spec).await, own) {
            (Err(error), Some(own)) if is_forbidden(&error) => {
                let by_plugin = inquiries::ask_as_tenant(client, own, &self.host_namespace, spec, self.timeout).await?;
                Ok(Answers { by_plugin, plugins: None })
            }
            (answers, _) => answers,
        }
    }

    async fn ask_as_operator(&self, client: &Client, spec: &InquirySpec) -> Result<Answers> {
        let namespace = &self.host_namespace;
        let mut plugins = PluginObject::list(client, namespace).await?;
        ensure!(!plugins.is_empty(), "there are no Plugins in {namespace}; check --host-namespace");
        if let Some(name) = &self.plugin {
            plugins = vec![status::take(&mut plugins, name, namespace)?];
        }
        let hosted: Vec<_> = plugins.iter().filter(|it| !it.status.host.is_empty()).collect();
        let by_plugin = inquiries::ask(client, namespace, spec, &hosted, self.timeout.0).await?;
        if by_plugin.is_empty() && !hosted.is_empty() {
            bail!("no leader answered within {}; check that a host runs in {namespace}, and its log", self.timeout);
        }
        Ok(Answers { by_plugin, plugins: Some(plugins) })
    }
}
