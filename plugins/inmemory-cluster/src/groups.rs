//! Resource groups: a named store for each cluster's objects.
//!
//! A group is every key of `state` under its prefix, and the bare prefix marks that it exists.

use kubegraft_sdk::{Result, state};

/// Adds an empty group, unless it exists.
pub fn add(name: &str) -> Result<()> {
    state::set(&prefix(name), &())
}

/// Drops a group with all that it holds, and says whether it existed.
pub fn delete(name: &str) -> Result<bool> {
    let prefix = prefix(name);
    let existed = state::get::<()>(&prefix)?.is_some();
    state::remove_prefix(&prefix);
    Ok(existed)
}

/// A name can come from an annotation. With its length in front, no name's prefix covers another's.
fn prefix(name: &str) -> String {
    format!("group/{}:{name}/", name.len())
}
