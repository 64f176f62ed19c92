//! Learns how a cluster serves a kind. It asks only about the API versions in use, unless a command accepts any kind.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::HeaderValue;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResourceList};
use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList, APIResourceDiscovery};
use kubegraft_api::{
    interface::document,
    model::{Kind, clip},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Client, Error, Request, Resource, request::api_path};

/// How long an answer is trusted. A kind that goes away is noticed sooner, by its first 404.
const FRESH_IF_FOUND: Duration = Duration::from_secs(300);
const FRESH_IF_MISSING: Duration = Duration::from_millis(500);
/// Plugins choose what is asked about, so the answers kept must be bounded.
const MAX_API_VERSIONS: usize = 1024;
const MAX_RESOURCES: usize = 4096;

/// The answers for each API version.
#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, Discovered>>, Mutex<HashMap<String, Document>>);

/// When a document was fetched, and its bytes if the cluster has it.
type Document = (Instant, Option<Bytes>);

struct Discovered {
    /// When it was fetched, or `None` once it has been expired.
    at: Option<Instant>,
    resources: Vec<Arc<Resource>>,
}

#[doc(hidden)]
impl Client {
    /// How the cluster serves a kind.
    pub async fn resolve(&self, kind: &Kind) -> Result<Arc<Resource>, Error> {
        self.discover(kind, |resource| resource.kind.kind == kind.kind).await
    }

    /// Resolves the plural in a URL to its kind.
    pub async fn resolve_plural(&self, api_version: &str, plural: &str) -> Result<Arc<Resource>, Error> {
        self.discover(&Kind::new(api_version, plural), |resource| resource.plural == plural).await
    }

    /// Finds the `wanted` resource in the API version of `named`.
    async fn discover(&self, named: &Kind, wanted: impl Fn(&Resource) -> bool) -> Result<Arc<Resource>, Error> {
        named.check().map_err(Error::bad_request)?;
        let api_version = &named.api_version;
        let find = |answer: &Discovered| answer.resources.iter().find(|resource| wanted(resource)).cloned();
        if let Some(answer) = self.shared.discovery.0.lock().get(api_version) {
            let found = find(answer);
            let fresh_for = if found.is_some() { FRESH_IF_FOUND } else { FRESH_IF_MISSING };
            if answer.at.is_some_and(|at| at.elapsed() < fresh_for) {
                return found.ok_or_else(|| Error::not_served(named));
            }
        }

        let fetched = fetch(self, api_version).await;
        let mut api_versions = self.shared.discovery.0.lock();
        let resources = match fetched {
            Ok(resources) => resources,
            // A stale answer lets cached reads go on through an outage.
            Err(error) => {
                let Some(answer) = api_versions.get_mut(api_version) else { return Err(error) };
                let resource = find(answer).ok_or(error)?;
                answer.at = Some(Instant::now());
                return Ok(resource);
            }
        };
        if api_versions.len() >= MAX_API_VERSIONS {
            api_versions.retain(|_, answer| !answer.resources.is_empty());
        }
        let answer = Discovered { at: Some(Instant::now()), resources };
        let found = find(&answer);
        api_versions.insert(api_version.clone(), answer);
        found.ok_or_else(|| Error::not_served(named))
    }

    /// Makes the next [`Self::resolve`] ask again, after a sign that its last answer is out of date. That answer is
    /// still used if asking fails.
    pub fn rediscover(&self, kind: &Kind) {
        if let Some(answer) = self.shared.discovery.0.lock().get_mut(&kind.api_version) {
            answer.at = None;
        }
    }

    /// Returns a discovery document as the API server has it, or None if the cluster does not serve that group or version.
    pub async fn discovery_document(&self, path: &str) -> Result<Option<Bytes>, Error> {
        let group = path.strip_prefix("/apis/").filter(|it| !it.contains('/'));
        let api_version = path.strip_prefix("/apis/").filter(|_| group.is_none()).or(path.strip_prefix("/api/"));
        let is_valid = match group.map(|group| format!("{group}/v1")).as_deref().or(api_version) {
            Some(api_version) => Kind::new(api_version, "Any").check().is_ok(),
            None => matches!(path, "/version" | "/api" | "/apis"),
        };
        if !is_valid {
            return Err(Error::forbidden(format_args!("{:?} is no discovery document", clip(path, 200))));
        }
        let documents = &self.shared.discovery.1;
        documents.lock().retain(|_, (at, _)| at.elapsed() < FRESH_IF_MISSING);
        if let Some((_, document)) = documents.lock().get(path) {
            return Ok(document.clone());
        }
        let document = match self.send(&Request::get(path)).await {
            Err(error) if error.code == 404 => {
                let is_served = match (group, api_version) {
                    (Some(group), _) => find_group(self, group).await?.is_some(),
                    (_, Some(api_version)) => is_listed(self, api_version).await?,
                    _ => true,
                };
                if is_served {
                    return Err(self.unconfirmed_404(path, &error));
                }
                None
            }
            reply => Some(reply?),
        };
        documents.lock().insert(path.to_owned(), (Instant::now(), document.clone()));
        Ok(document)
    }

    /// All that the cluster serves in an API group, in any version.
    pub async fn resources_in(&self, group: &str) -> Result<Vec<Arc<Resource>>, Error> {
        let is_valid = |api_version: &str| Kind::new(api_version, "Any").check().is_ok();
        if group.is_empty() {
            return fetch(self, "v1").await;
        }
        if !is_valid(&format!("{group}/v1")) {
            return Ok(Vec::new());
        }
        let versions = find_group(self, group).await?.map(|group| group.versions).unwrap_or_default();
        let mut resources = Vec::new();
        for version in versions.iter().filter(|version| is_valid(&version.group_version)) {
            resources.extend(fetch(self, &version.group_version).await?);
        }
        Ok(resources)
    }

    /// Resolves a name as kubectl does: a kind, plural, singular or short name, with or without `.group`.
    pub async fn resolve_alias(&self, alias: &str) -> Result<Arc<Resource>> {
        let lower = alias.to_lowercase();
        let (name, group) = lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
        let mut all = self.all_kinds().await?;
        all.retain(|(kind, _)| group.is_none_or(|group| kind.group() == group));
        let is_meant = |(kind, served): &&(Kind, APIResourceDiscovery)| {
            let names = served.resource.iter().chain(&served.singular_resource).chain(&served.short_names);
            names.chain([&kind.kind]).any(|alias| alias.eq_ignore_ascii_case(name))
        };
        if let Some((kind, _)) = all.iter().find(is_meant) {
            return Ok(self.resolve(kind).await?);
        }
        let singulars = Vec::from_iter(all.iter().filter_map(|(_, served)| served.singular_resource.as_deref()));
        let nearest = document::nearest(name, &singulars);
        let fix = nearest.map_or("see `kubectl api-resources`".to_owned(), |kind| format!("did you mean `{kind}`?"));
        bail!("the cluster has no kind `{alias}`; {fix}")
    }

    /// Returns the kinds that are stored. Others, such as reviews and metrics, cannot be watched.
    pub async fn stored_kinds(&self) -> Result<Vec<Kind>> {
        let all = self.all_kinds().await?.into_iter();
        Ok(all.filter(|(_, served)| served.verbs.iter().any(|verb| verb == "watch")).map(|(kind, _)| kind).collect())
    }

    /// Returns each kind in its preferred version, which the API server lists first.
    async fn all_kinds(&self) -> Result<Vec<(Kind, APIResourceDiscovery)>> {
        let mut all: Vec<(Kind, _)> = Vec::new();
        for path in ["/api", "/apis"] {
            let request = Request::get(path).accepting(HeaderValue::from_static(ACCEPT_AGGREGATED_DISCOVERY_V2));
            let groups: APIGroupDiscoveryList =
                self.send_for_json(&request).await.context("cannot list the cluster's kinds")?;
            for group in groups.items {
                let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
                for version in group.versions {
                    let api_version = format!("{name}/{}", version.version.unwrap_or_default());
                    for mut served in version.resources {
                        let Some(kind) = served.response_kind.take().and_then(|it| it.kind) else { continue };
                        let kind = Kind::new(api_version.trim_start_matches('/'), &kind);
                        if all.iter().all(|(known, _)| !known.is(&kind)) {
                            all.push((kind, served));
                        }
                    }
                }
            }
        }
        Ok(all)
    }
}

/// Only a list of groups that lacks it shows that a group is missing. A 404 may be a gateway's.
async fn find_group(client: &Client, name: &str) -> Result<Option<APIGroup>, Error> {
    let list: APIGroupList = match client.send_for_json(&Request::get("/apis")).await {
        Err(error) if error.code == 404 => return Err(client.unconfirmed_404("the API groups", &error)),
        list => list?,
    };
    if list.groups.is_empty() {
        return Err(malformed(client, "the API groups"));
    }
    Ok(list.groups.into_iter().find(|group| group.name == name))
}

async fn is_listed(client: &Client, api_version: &str) -> Result<bool, Error> {
    let Some((group, _)) = api_version.split_once('/') else { return Ok(api_version == "v1") };
    let group = find_group(client, group).await?;
    Ok(group.is_some_and(|group| group.versions.iter().any(|version| version.group_version == api_version)))
}

fn malformed(client: &Client, what: &str) -> Error {
    Error::unanswered(format_args!("{} sent malformed discovery for {what}", client.server()))
}

async fn fetch(client: &Client, api_version: &str) -> Result<Vec<Arc<Resource>>, Error> {
    let reply = match client.send(&Request::get(api_path(api_version))).await {
        Err(error) if error.code == 404 => {
            let is_listed = is_listed(client, api_version).await?;
            return if is_listed { Err(client.unconfirmed_404(api_version, &error)) } else { Ok(Vec::new()) };
        }
        reply => reply?,
    };
    // Any JSON object would pass for an empty list.
    let list = serde_json::from_slice::<APIResourceList>(&reply).ok().filter(|list| !list.group_version.is_empty());
    let list = list.ok_or_else(|| malformed(client, api_version))?;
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
