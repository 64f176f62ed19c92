//! Finds a kind by any of the names that kubectl accepts for it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use http::HeaderValue;
use serde::Deserialize;

use super::{Client, Request, Resource};
use crate::{interface::document, model::Kind};

/// Every group's resources in one reply. Kubernetes has had `v2` since 1.30.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// Groups and their versions are in order of preference.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Names>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    resource: String,
    singular_resource: String,
    short_names: Vec<String>,
    response_kind: ResponseKind,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

impl Client {
    /// For a kind, a plural, a singular or a short name in any case, with or without `.group`.
    pub(crate) async fn resolve_alias(&self, alias: &str) -> Result<Arc<Resource>> {
        let lower = alias.to_lowercase();
        let (name, wanted_group) = lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
        let mut known = Vec::new();
        for path in ["/api", "/apis"] {
            let request = Request::get(path).accepting(HeaderValue::from_static(AGGREGATED));
            let groups: Groups = self.send_for_json(&request).await.context("cannot list the cluster's kinds")?;
            for Group { metadata: Named { name: group }, versions } in groups.items {
                let versions = versions.into_iter().filter(|_| wanted_group.is_none_or(|wanted| wanted == group));
                for Version { version, resources } in versions {
                    for Names { resource, singular_resource, short_names, response_kind: ResponseKind { kind } } in
                        resources
                    {
                        let names = [resource, singular_resource, kind.to_lowercase()];
                        if names.iter().chain(&short_names).any(|known| known == name) {
                            let api_version = format!("{group}/{version}");
                            return Ok(self.resolve(&Kind::new(api_version.trim_start_matches('/'), &kind)).await?);
                        }
                        known.push(kind.to_lowercase());
                    }
                }
            }
        }
        let nearest = document::nearest(name, &Vec::from_iter(known.iter().map(String::as_str)));
        let fix = nearest.map_or("see `kubectl api-resources`".to_owned(), |kind| format!("did you mean `{kind}`?"));
        bail!("the cluster has no kind `{alias}`; {fix}")
    }
}
