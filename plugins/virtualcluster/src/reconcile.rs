//! The phase machine. Each status that it writes wakes it for the next step.

use kubegraft_sdk::{k8s_openapi::apimachinery::pkg::apis::meta::v1::Time, prelude::*, time};

use crate::{
    kinds::{Transition, VirtualCluster},
    provisioner::{Progress, Provisioner},
    root_namespace,
};

const PENDING: &str = "Pending";
const RUNNING: &str = "Running";
const ERROR: &str = "Error";

/// How often creating a control plane may fail.
const ATTEMPTS: u8 = 3;
/// A tenant can write the count, and attempts follow each other at once.
const MAX_ATTEMPTS: u8 = 10;
/// How often to decide afresh when another writer gets in first, before leaving it to the backoff.
const TRIES_ON_CONFLICT: u32 = 5;
/// A reason may quote a server, and every one is kept in the conditions.
const MAX_REASON_BYTES: usize = 2048;

pub fn reconcile(key: &Key, provisioner: &impl Provisioner) -> Result<Action> {
    let mut outcome = pass(&Api::home(), key, provisioner);
    for _ in 1..TRIES_ON_CONFLICT {
        if !outcome.as_ref().is_err_and(Error::is_conflict) {
            break;
        }
        outcome = pass(&Api::home().live(), key, provisioner);
    }
    outcome
}

fn pass<P: Provisioner>(clusters: &Api<VirtualCluster>, key: &Key, provisioner: &P) -> Result<Action> {
    let Some(mut cluster) = clusters.get_opt(key)? else { return Ok(Action::Done) };
    if cluster.is_deleting() {
        return finalize(clusters, cluster, provisioner);
    }
    if cluster.add_finalizer(P::FINALIZER) {
        clusters.update(&mut cluster).context("adding the finalizer")?;
    }

    let status = cluster.status.clone().unwrap_or_default();
    let (phase, message, reason) = match (status.phase.as_str(), attempts_left(&status.message)) {
        ("", _) => (PENDING, format!("retry: {ATTEMPTS}"), "ClusterCreating".into()),
        (PENDING, 0) => (ERROR, "fail to create virtualcluster".into(), "TenantMasterError".into()),
        (PENDING, left) => match root_namespace::check_name(&cluster).and_then(|()| provisioner.create(&mut cluster)) {
            Ok(Progress::Waiting(delay)) => return Ok(Action::RequeueAfter(delay)),
            Ok(Progress::Done) => (RUNNING, "tenant master is running".into(), "TenantMasterRunning".into()),
            // Losing a race says nothing about the control plane, and so costs no attempt.
            Err(error) if error.is_conflict() => return Err(error),
            Err(error) => {
                let reason = format!("fail to create virtualcluster({}): {error:#}", cluster.name());
                (PENDING, format!("retry: {}", left - 1), reason)
            }
        },
        (RUNNING | ERROR, _) => return Ok(Action::Done),
        (other, _) => return Err(Error::msg(format!("unknown vc phase: {other}")).terminal()),
    };
    let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
    set_status(&mut cluster, phase, &message, reason);
    clusters.update(&mut cluster).context("writing the status")?;
    log::info("status changed", &[("phase", &phase), ("status", &message), ("reason", &reason)]);
    Ok(Action::Done)
}

fn finalize<P: Provisioner>(
    clusters: &Api<VirtualCluster>,
    mut cluster: Stored<VirtualCluster>,
    provisioner: &P,
) -> Result<Action> {
    if !cluster.has_finalizer(P::FINALIZER) {
        return Ok(Action::Done);
    }
    if let Progress::Waiting(delay) = provisioner.delete(&cluster)? {
        return Ok(Action::RequeueAfter(delay));
    }
    root_namespace::delete(&cluster).context("deleting the root namespace")?;
    cluster.remove_finalizer(P::FINALIZER);
    clusters.update(&mut cluster).ignore_not_found().context("removing the finalizer")?;
    Ok(Action::Done)
}

/// The count in a message such as `retry: 3`. A message without one leaves no attempt.
fn attempts_left(message: &str) -> u8 {
    let count = message.split(':').nth(1).and_then(|count| count.trim().parse::<u64>().ok()).unwrap_or(0);
    count.try_into().unwrap_or(u8::MAX).min(MAX_ATTEMPTS)
}

fn set_status(cluster: &mut VirtualCluster, phase: &str, message: &str, reason: &str) {
    let namespace = root_namespace::name(cluster);
    let status = cluster.status.get_or_insert_default();
    (status.phase, status.message, status.reason) = (phase.into(), message.into(), reason.into());
    status.cluster_namespace = namespace;
    status.conditions.push(Transition {
        status: "True".into(),
        last_transition_time: Some(Time(time::now())),
        reason: reason.into(),
        message: message.into(),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_message_gives_a_bounded_count() {
        let messages = ["retry: 3", "a:2:b", "oops", "", "retry:", "retry: -1", "retry: x", "retry: 1000000"];
        assert_eq!(messages.map(attempts_left), [3, 2, 0, 0, 0, 0, 0, MAX_ATTEMPTS]);
    }
}
