//! One pass over one plane.

use std::time::Duration;

use kubegraft_sdk::{prelude::*, time};

use crate::{
    FINALIZER, chart, children, cluster_info, config::Config, deletion, expose, hook, kubeconfig, plane::ControlPlane,
    settings::Settings,
};

/// Routes are not watched, since most clusters have none.
const ROUTE_POLL: Duration = Duration::from_secs(3);

/// How far a pass without an error got.
enum Progress {
    Synced,
    AwaitingRouteHost,
}

/// Brings a plane's vcluster about, and reports on it.
pub fn reconcile(key: &Key, config: &Config) -> Result<Action> {
    let planes = Api::<ControlPlane>::home();
    let Some(mut plane) = planes.get_opt(key)?.filter(|plane| plane.spec.type_ == "vcluster") else {
        return Ok(Action::Done);
    };
    if plane.is_deleting() {
        if plane.has_finalizer(FINALIZER) {
            deletion::adopt_marked(&plane)?;
            planes.release_finalizer(&mut plane, FINALIZER).context("removing the finalizer")?;
        }
        return Ok(Action::Done);
    }
    planes.ensure_finalizer(&mut plane, FINALIZER).context("adding the finalizer")?;

    // Taken now: the reply to a later write may carry a spec that this pass has not acted on.
    let generation = plane.metadata.generation.unwrap_or_default();
    let is_available = chart::is_available(&plane);
    let error = match synchronize(&mut plane, config, is_available) {
        Ok(Progress::AwaitingRouteHost) => return Ok(Action::RequeueAfter(ROUTE_POLL)),
        Ok(Progress::Synced) => None,
        Err(error) => Some(error),
    };
    plane.status.record(generation, is_available, error.as_ref(), time::now());
    match (error, planes.patch_status(&mut plane).context("writing the status")) {
        (None, written) => written.map(|_| Action::Done),
        (Some(error), Ok(_)) => Err(error),
        (Some(error), Err(unwritten)) => bail!("{error:#}; then {unwritten:#}"),
    }
}

fn synchronize(plane: &mut Stored<ControlPlane>, config: &Config, is_available: bool) -> Result<Progress> {
    let settings = Settings::read()?;
    children::ensure_namespace(plane)?;
    let Some(address) = expose::ensure_address(plane, &settings)? else { return Ok(Progress::AwaitingRouteHost) };
    chart::ensure_release(plane, config, &address, settings.is_openshift)?;
    expose::ensure_node_port(plane)?;
    chart::adopt_stateful_set(plane)?;
    cluster_info::ensure_job(plane, &config.job_image, settings.is_openshift.then_some(&address.host))?;
    plane.status.secret_ref = Some(kubeconfig::reference(plane));
    if is_available {
        // In this order, because a hook's Jobs mount the kubeconfig.
        kubeconfig::ensure_in_cluster(plane)?;
        hook::apply_once(plane)?;
    }
    Ok(Progress::Synced)
}
