//! What the home cluster serves, as client-go's discovery client tells it. It needs no rule.

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{APIGroup, APIGroupList, APIResource, APIResourceList, GroupVersionForDiscovery},
    version::Info,
};
use serde::de::DeserializeOwned;

use crate::{Context, Result, error, host, json};

/// The API server's version.
pub fn server_version() -> Result<Info> {
    document("/version")?.context("the cluster does not serve /version")
}

/// The API groups with their versions. The first is the core group, whose name is empty.
pub fn server_groups() -> Result<Vec<APIGroup>> {
    let v1 = GroupVersionForDiscovery { group_version: "v1".into(), version: "v1".into() };
    let core = APIGroup { versions: vec![v1.clone()], preferred_version: Some(v1), ..APIGroup::default() };
    let named: APIGroupList = document("/apis")?.context("the cluster does not serve /apis")?;
    Ok(std::iter::once(core).chain(named.groups).collect())
}

/// The resources and subresources of a group's version, such as `apps/v1` or `v1`, if the cluster serves that.
pub fn server_resources(group_version: &str) -> Result<Option<Vec<APIResource>>> {
    let root = if group_version.contains('/') { "apis" } else { "api" };
    Ok(document::<APIResourceList>(&format!("/{root}/{group_version}"))?.map(|list| list.resources))
}

fn document<T: DeserializeOwned>(path: &str) -> Result<Option<T>> {
    host::discovery(path).map_err(error::from_host)?.as_deref().map(json::decode).transpose()
}
