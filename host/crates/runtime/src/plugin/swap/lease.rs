//! Keeps a plugin from starting while the program that it replaces is still the leader.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kubegraft_api::{
    Error,
    interface::Verb,
    model::{Kind, Query},
};
use kubegraft_informer::client::Request;

use super::Candidate;
use crate::plugin::revision::{ActivationError, Cause, Revision};

impl Candidate {
    /// A dry run writes nothing. A confined plugin may be taking over only some namespaces, and cannot see the Lease.
    pub(super) async fn check_lease_is_free(&self) -> Result<(), ActivationError> {
        let Revision { manifest, grants, .. } = &self.revision;
        let name = manifest.waits_for_lease.as_deref().filter(|_| !grants.is_dry_run && !grants.confinement.is_set());
        let Some(name) = name else { return Ok(()) };
        let leases = self.leases_named(name).await.map_err(|error| {
            let cause = if error.code == 403 { Cause::MissingRights } else { Cause::ClusterUnavailable };
            ActivationError::retry_soon(cause, format_args!("cannot tell who holds the Lease {name}: {error}"))
        })?;
        let Some(held) = leases.iter().find(|lease| is_held(lease, Timestamp::now())) else { return Ok(()) };
        let namespace = held.metadata.namespace.as_deref().unwrap_or_default();
        let problem = format_args!(
            "the program that it replaces still holds the Lease {namespace}/{name}; scale that down, or set spec.mode \
             to DryRun. If the two work on different objects, turn leader election off in the config's `args`"
        );
        Err(ActivationError::retry_soon(Cause::LeaseHeld, problem))
    }

    /// The program may have been installed in any namespace.
    async fn leases_named(&self, name: &str) -> Result<Vec<Lease>, Error> {
        let resource = self.home.resolve(&Kind::new("coordination.k8s.io/v1", "Lease")).await?;
        let access = resource.access(None, Verb::List, None, Some(name));
        if !access.is_allowed_by(&self.revision.manifest.rules) {
            return Err(Error::forbidden(format_args!("its manifest has no rule to {access}")));
        }
        let fields = format!("metadata.name={name}").parse().map_err(Error::bad_request)?;
        let request = Request::select(&resource, &Query { fields, ..Query::default() })?;
        let listed = self.home.list_all(&resource, &request).await?;
        listed.iter().map(|lease| self.home.decode(&lease.to_json(false))).collect()
    }
}

fn is_held(lease: &Lease, now: Timestamp) -> bool {
    lease.spec.as_ref().is_some_and(|spec| {
        let lasts = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or_default().into());
        let is_fresh = spec.renew_time.as_ref().is_some_and(|renewed| now.duration_since(renewed.0) < lasts);
        is_fresh && spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_is_free_once_it_has_run_out_or_been_released() {
        let is = |holder: &str, now: &str| {
            let renewed = "2030-01-01T00:00:00.000000Z";
            let spec = json!({"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 15});
            is_held(&serde_json::from_value(json!({"spec": spec})).unwrap(), now.parse().unwrap())
        };
        assert!(is("pod", "2030-01-01T00:00:14Z") && is("pod", "2029-12-31T23:59:00Z"));
        assert!(!is("pod", "2030-01-01T00:00:15Z") && !is("", "2030-01-01T00:00:01Z"));
    }
}
