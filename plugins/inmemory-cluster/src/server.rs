//! Takes each request to the resource group of the listener that it came to.

use kubegraft_sdk::{
    http::Request,
    listen::{Handler, Part},
    prelude::*,
};

use crate::{
    config::Config,
    groups,
    mux::{self, Listener},
    workload::{self, Cursor, DEFAULT_VERSION, Reply},
};

pub struct ApiServer;

impl Handler for ApiServer {
    type Config = Config;
    type Cursor = Cursor;

    fn handle(_: &Config, listener: &str, request: Request<Vec<u8>>) -> Result<Reply> {
        let (group, version) = served_by(listener)?;
        Ok(workload::answer(&groups::named(&group), &version, &request))
    }

    fn resume(_: &Config, listener: &str, cursor: Cursor) -> Result<Part<Cursor>> {
        Ok(cursor.resume(&groups::named(&served_by(listener)?.0)))
    }
}

/// A listener's resource group and Kubernetes version. One that has just been deleted has no group,
/// which the client is then told.
fn served_by(listener: &str) -> Result<(String, String)> {
    let Listener { resource_group, api_servers, .. } = mux::listener(listener)?.unwrap_or_default();
    let version = api_servers.into_values().next().unwrap_or_else(|| DEFAULT_VERSION.into());
    Ok((resource_group.unwrap_or_else(|| listener.into()), version))
}
