//! What the phase machine needs from whoever runs the control planes.

use std::time::Duration;

use kubegraft_sdk::{jiff::Timestamp, prelude::*, time};

use crate::kinds::VirtualCluster;

/// Creates and deletes control planes. A call does what can be done now and never waits, so it must
/// be safe to repeat.
pub trait Provisioner {
    /// Keeps a VirtualCluster until [`delete`](Self::delete) is done.
    const FINALIZER: &'static str;

    /// Adds the rights and capabilities that only this provisioner needs.
    fn declare<'m>(&self, manifest: Manifest<'m>) -> Manifest<'m>;

    /// Brings the control plane closer to running. An error costs an attempt, and shows in the status.
    fn create(&self, cluster: &mut Stored<VirtualCluster>) -> Result<Progress>;

    /// Removes whatever lives outside the root namespace.
    fn delete(&self, cluster: &VirtualCluster) -> Result<Progress>;
}

/// How far a provisioner got.
pub enum Progress {
    Done,
    /// Ask again after this long.
    Waiting(Duration),
}

/// Whether `limit` has passed since `start`.
pub fn is_overdue(start: Timestamp, limit: Duration) -> bool {
    Duration::try_from(time::now().duration_since(start)).is_ok_and(|elapsed| elapsed >= limit)
}
