//! The resource groups in the plugin's `state`.

use kubegraft_sdk::state;

use crate::workload::{Group, Host};

/// The group of that name, which need not exist.
pub fn named(name: &str) -> Group<'_> {
    Group::new(&Host, name)
}

/// Drops a group with all that it holds, and says whether it existed.
pub fn delete(name: &str) -> bool {
    let group = named(name);
    let existed = group.exists();
    state::delete_prefix(&group.prefix());
    existed
}
