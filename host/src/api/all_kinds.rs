//! Every kind of a cluster, for the commands that take any.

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
    verbs: Vec<String>,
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
        let (name, group) = lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
        let mut all = self.all_kinds().await?;
        all.retain(|(kind, _)| group.is_none_or(|group| kind.group() == group));
        let is_meant = |(kind, names): &&(Kind, Names)| {
            let mut aliases =
                [&kind.kind, &names.resource, &names.singular_resource].into_iter().chain(&names.short_names);
            aliases.any(|alias| alias.eq_ignore_ascii_case(name))
        };
        if let Some((kind, _)) = all.iter().find(is_meant) {
            return Ok(self.resolve(kind).await?);
        }
        let nearest = document::nearest(name, &Vec::from_iter(all.iter().map(|(_, names)| &*names.singular_resource)));
        let fix = nearest.map_or("see `kubectl api-resources`".to_owned(), |kind| format!("did you mean `{kind}`?"));
        bail!("the cluster has no kind `{alias}`; {fix}")
    }

    /// Those that are stored, and not made up on request.
    pub(crate) async fn stored_kinds(&self) -> Result<Vec<Kind>> {
        let all = self.all_kinds().await?.into_iter();
        Ok(all.filter(|(_, names)| names.verbs.iter().any(|verb| verb == "watch")).map(|(kind, _)| kind).collect())
    }

    /// Each in its preferred version.
    async fn all_kinds(&self) -> Result<Vec<(Kind, Names)>> {
        let mut all: Vec<(Kind, Names)> = Vec::new();
        for path in ["/api", "/apis"] {
            let request = Request::get(path).accepting(HeaderValue::from_static(AGGREGATED));
            let groups: Groups = self.send_for_json(&request).await.context("cannot list the cluster's kinds")?;
            for Group { metadata, versions } in groups.items {
                for Version { version, resources } in versions {
                    let api_version = format!("{}/{version}", metadata.name);
                    for names in resources {
                        let kind = Kind::new(api_version.trim_start_matches('/'), &names.response_kind.kind);
                        if all.iter().all(|(known, _)| !known.is(&kind)) {
                            all.push((kind, names));
                        }
                    }
                }
            }
        }
        Ok(all)
    }
}
