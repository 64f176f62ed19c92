//! Stores what a pass did to its object.

use kubegraft_sdk::{Resource, prelude::*};

/// Patches the object even if `outcome` is an error, and reports both errors.
pub fn after<K: Resource, T>(outcome: Result<T>, api: &Api<K>, object: &mut Stored<K>) -> Result<T> {
    // The status says ready, so it is written last, and only if the spec was.
    let patched = api.patch(object).and_then(|_| api.patch_status(object));
    match (outcome, patched.with_context(|| failure(api, &object.key()))) {
        (Err(first), Err(second)) => bail!("[{first:#}, {second:#}]"),
        (outcome, patched) => patched.and(outcome),
    }
}

/// The context of a patch that failed.
pub fn failure<K: Resource>(api: &Api<K>, key: &Key) -> String {
    format!("failed to patch {} {key}", api.kind().name())
}
