//! Learns how a cluster serves a kind, asking only about the API versions in use.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Client, Error, Request, Resource, request::api_path};
use crate::model::Kind;

/// How long an answer is trusted. A kind that goes away is noticed sooner, by its first 404.
const FRESH_IF_FOUND: Duration = Duration::from_secs(300);
const FRESH_IF_MISSING: Duration = Duration::from_millis(500);
/// Plugins choose what is asked about, so the answers kept must be bounded.
const MAX_API_VERSIONS: usize = 1024;
const MAX_RESOURCES: usize = 4096;

#[derive(Default)]
pub(super) struct Discovery {
    api_versions: Mutex<HashMap<String, Answer>>,
}

struct Answer {
    at: Instant,
    resources: Vec<Arc<Resource>>,
}

impl Discovery {
    /// `api_version` must have been checked.
    pub async fn find(
        &self,
        client: &Client,
        api_version: &str,
        wanted: impl Fn(&Resource) -> bool,
    ) -> Result<Option<Arc<Resource>>, Error> {
        let find = |answer: &Answer| answer.resources.iter().find(|resource| wanted(resource)).cloned();
        if let Some(answer) = self.api_versions.lock().get(api_version) {
            let found = find(answer);
            if answer.at.elapsed() < if found.is_some() { FRESH_IF_FOUND } else { FRESH_IF_MISSING } {
                return Ok(found);
            }
        }

        let fetched = fetch(client, api_version).await;
        let mut api_versions = self.api_versions.lock();
        let resources = match fetched {
            Ok(resources) => resources,
            // An old answer beats none: it lets cached reads go on through an outage.
            Err(error) => {
                let Some(answer) = api_versions.get_mut(api_version) else { return Err(error) };
                let resource = find(answer).ok_or(error)?;
                answer.at = Instant::now();
                return Ok(Some(resource));
            }
        };
        if api_versions.len() >= MAX_API_VERSIONS {
            api_versions.retain(|_, answer| !answer.resources.is_empty());
        }
        let answer = Answer { at: Instant::now(), resources };
        let found = find(&answer);
        api_versions.insert(api_version.to_owned(), answer);
        Ok(found)
    }

    pub fn forget(&self, api_version: &str) {
        self.api_versions.lock().remove(api_version);
    }
}

pub(super) async fn fetch_group(client: &Client, group: &str) -> Result<Vec<Arc<Resource>>, Error> {
    let is_valid = |api_version: &str| Kind::new(api_version, "Any").check().is_ok();
    if group.is_empty() {
        return fetch(client, "v1").await;
    }
    if !is_valid(&format!("{group}/v1")) {
        return Ok(Vec::new());
    }
    let versions = match client.send_for_json::<APIGroup>(&Request::get(format!("/apis/{group}"))).await {
        Err(error) if error.code == 404 => Vec::new(),
        found => found?.versions,
    };
    let mut resources = Vec::new();
    for version in versions.iter().filter(|version| is_valid(&version.group_version)) {
        resources.extend(fetch(client, &version.group_version).await?);
    }
    Ok(resources)
}

async fn fetch(client: &Client, api_version: &str) -> Result<Vec<Arc<Resource>>, Error> {
    let reply = match client.send(&Request::get(api_path(api_version))).await {
        Err(error) if error.code == 404 => return Ok(Vec::new()),
        reply => reply?,
    };
    let list: APIResourceList = serde_json::from_slice(&reply).map_err(|_| {
        Error::unanswered(format_args!("{} sent malformed discovery for {api_version}", client.server()))
    })?;
    if list.resources.len() > MAX_RESOURCES {
        return Err(Error::too_large(format_args!("{api_version} has more than {MAX_RESOURCES} resources")));
    }
    let mut subresources = HashMap::<&str, Vec<String>>::new();
    for (parent, name) in list.resources.iter().filter_map(|entry| entry.name.split_once('/')) {
        subresources.entry(parent).or_default().push(name.to_owned());
    }
    let resources = list.resources.iter().filter(|entry| !entry.name.contains('/')).map(|entry| Resource {
        kind: Kind::new(api_version, &entry.kind),
        plural: entry.name.clone(),
        namespaced: entry.namespaced,
        verbs: entry.verbs.clone(),
        subresources: subresources.remove(entry.name.as_str()).unwrap_or_default(),
    });
    Ok(resources.filter(|resource| resource.kind.check().is_ok()).map(Arc::new).collect())
}

#[cfg(test)]
impl Resource {
    pub fn config_maps() -> Self {
        let (verbs, subresources) = Default::default();
        Self { kind: Kind::new("v1", "ConfigMap"), plural: "configmaps".into(), namespaced: true, verbs, subresources }
    }
}
