//! Elects one leader among replicas, by a Lease that client-go could share.
//!
//! Clocks are never compared. A leader stops writing `renew_deadline` after it *sent* its last
//! renewal, and a standby takes over `lease_duration` after it *saw* it.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::Method;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kubegraft_api::{
    Error,
    model::{Kind, Query, check_segment},
};
use kubegraft_informer::{
    cache::{InformerHandle, Scope},
    client::{Client, Fence, Request},
};
use kubegraft_telemetry::{Measure, Sampled, Samples};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

/// How long a replica that has released the Lease waits to see a successor.
const SUCCESSOR_WITHIN: Duration = Duration::from_secs(2);

/// It counts the times that this replica has become the leader, and is None while it does not lead.
pub(super) type Term = Option<u64>;

/// The fields mean what they do in client-go.
#[derive(Clone, Copy)]
pub struct Timing {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// One replica's part in an election.
pub struct Election {
    /// This client has its own connection, which no plugin can keep busy.
    client: Client,
    namespace: String,
    pub(super) name: String,
    timing: Timing,
    /// A client that uses this can write only until the renew deadline, which each renewal moves on.
    pub fence: Fence,
    pub(super) term: watch::Sender<Term>,
}

/// What a replica last saw of the Lease.
struct ObservedLease {
    lease: Option<Lease>,
    /// When it is free to take, unless it changes.
    free_at: Instant,
    /// When it was last read.
    read_at: Instant,
}

fn kind() -> Kind {
    Kind::new("coordination.k8s.io/v1", "Lease")
}

pub(super) async fn read(client: &Client, namespace: &str, name: &str) -> Result<Option<Lease>, Error> {
    client.get(&kind(), namespace, name).await
}

pub(super) fn spec(lease: &Option<Lease>) -> Option<&LeaseSpec> {
    lease.as_ref()?.spec.as_ref()
}

pub(super) fn holder(lease: &Option<Lease>) -> &str {
    spec(lease).and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

pub(super) fn duration(lease: &Option<Lease>) -> Option<Duration> {
    spec(lease)?.lease_duration_seconds?.try_into().ok().map(Duration::from_secs)
}

fn version(lease: &Option<Lease>) -> Option<u64> {
    lease.as_ref()?.metadata.resource_version.as_ref()?.parse().ok()
}

fn is_held_by_another(lease: &Option<Lease>, identity: &str) -> bool {
    !holder(lease).is_empty() && holder(lease) != identity
}

impl Election {
    pub fn new(client: Client, namespace: &str, name: &str, timing: Timing) -> Result<Self> {
        let Timing { lease_duration, renew_deadline, retry_period } = timing;
        ensure!(
            !retry_period.is_zero() && retry_period < renew_deadline && renew_deadline < lease_duration,
            "--leader-elect-retry-period must be above zero and below the renew deadline, and that below the lease duration"
        );
        check_segment("--leader-election-id", name).map_err(anyhow::Error::msg)?;
        let term = watch::Sender::new(None);
        Ok(Self { client, namespace: namespace.into(), name: name.into(), timing, fence: Fence::default(), term })
    }

    /// Acquires the Lease whenever it can. After `stop` it only renews a Lease that it holds. `term` is notified after
    /// the first attempt, whatever the result.
    pub(super) async fn campaign(&self, identity: &str, stop: &CancellationToken) {
        let fields = format!("metadata.name={}", self.name).parse().unwrap_or_default();
        let query = Query { namespace: Some(self.namespace.clone()), fields, ..Query::default() };
        let scope = Scope::new(kind(), query, true);
        let (changed, _subscription) = InformerHandle::unshared(&self.client, scope).changes();

        let mut seen = ObservedLease::new(None);
        for term in 0.. {
            let Some(renewed_at) = stop.run_until_cancelled(self.acquire(identity, &mut seen, &changed)).await else {
                return;
            };
            self.fence.open_until(renewed_at + self.timing.renew_deadline);
            tracing::info!(lease = self.name, identity, "leading");
            self.term.send_replace(Some(term));
            let error = self.renew(identity, &mut seen, renewed_at).await;
            self.fence.close();
            self.term.send_replace(None);
            tracing::warn!(error, "lost the lease");
            // The calls of this term must be gone before the fence opens for the next.
            sleep(self.timing.retry_period).await;
        }
    }

    async fn acquire(&self, identity: &str, seen: &mut ObservedLease, changed: &Notify) -> Instant {
        let mut reported = None;
        loop {
            let began = Instant::now();
            let reachable = self.client.until_reachable();
            let attempt = timeout(self.timing.renew_deadline / 2, self.try_acquire(identity, seen)).await;
            let (leader, error) = match attempt.unwrap_or_else(|_| Err(Error::unanswered("timed out"))) {
                Ok(true) => return began,
                Ok(false) => (Some(holder(&seen.lease).to_owned()), None),
                Err(error) => {
                    seen.defer_to_holder(identity, self.timing.renew_deadline);
                    (None, Some(error.message))
                }
            };
            // An outage has been logged already, but an error that outlasts it has not.
            let state = (leader.clone(), error.clone(), self.client.is_in_outage());
            if reported.replace(state.clone()) != Some(state) {
                match error {
                    None => tracing::info!(lease = self.name, leader, "standing by"),
                    Some(_) if self.client.is_in_outage() => {}
                    Some(error) => tracing::warn!(lease = self.name, error, "cannot take part in the election"),
                }
                self.term.send_replace(None);
            }
            let retry_at = began + self.timing.retry_period;
            let lapses_at = Some(seen.free_at).filter(|&free_at| free_at > began);
            tokio::select! {
                () = sleep_until(lapses_at.map_or(retry_at, |at| at.min(retry_at))) => {}
                () = changed.notified() => {}
                () = reachable => {}
            }
        }
    }

    /// Renews the Lease for as long as it can, and returns why it no longer could.
    async fn renew(&self, identity: &str, seen: &mut ObservedLease, mut renewed_at: Instant) -> String {
        let Timing { renew_deadline, retry_period, .. } = self.timing;
        let mut began = renewed_at;
        let mut problem = "timed out".to_owned();
        let mut reachable = self.client.until_reachable();
        loop {
            let deadline = renewed_at + renew_deadline;
            let _ = timeout_at(deadline.min(began + retry_period), reachable).await;
            reachable = self.client.until_reachable();
            began = Instant::now();
            if began >= deadline {
                return format!("it could not be renewed in time: {problem}");
            }
            match timeout_at(deadline.min(began + renew_deadline / 2), self.try_acquire(identity, seen)).await {
                Ok(Ok(true)) => {
                    renewed_at = began;
                    self.fence.open_until(renewed_at + renew_deadline);
                }
                Ok(Ok(false)) => return format!("{:?} holds it", holder(&seen.lease)),
                Ok(Err(error)) => problem = error.message,
                Err(_) => problem = "timed out".to_owned(),
            }
        }
    }

    /// Takes or renews the Lease, unless another replica holds it.
    async fn try_acquire(&self, identity: &str, seen: &mut ObservedLease) -> Result<bool, Error> {
        loop {
            seen.update(self.read().await?, identity, self.timing.lease_duration);
            if Instant::now() < seen.free_at {
                return Ok(false);
            }
            let mut lease = seen.lease.clone().unwrap_or_default();
            let spec = lease.spec.get_or_insert_default();
            let now = Some(MicroTime(jiff::Timestamp::now()));
            if holder(&seen.lease) != identity {
                let lease_transitions = Some(spec.lease_transitions.map_or(0, |earlier| earlier.saturating_add(1)));
                let holder_identity = Some(identity.to_owned());
                *spec =
                    LeaseSpec { holder_identity, acquire_time: now.clone(), lease_transitions, ..Default::default() };
            }
            spec.renew_time = now;
            spec.lease_duration_seconds = Some(self.timing.lease_duration.as_secs_f64().ceil() as i32);
            match self.write(lease).await {
                Err(error) if error.code == 409 => {}
                written => return written.map(|()| true),
            }
        }
    }

    /// Stops writing, releases the Lease, and returns whether another replica then leads. `campaign` must have ended.
    pub(super) async fn resign(&self, identity: &str) -> bool {
        self.fence.close();
        self.term.send_replace(None);
        let resign = async {
            loop {
                let lease = self.read().await?;
                match holder(&lease) {
                    "" => sleep(SUCCESSOR_WITHIN / 20).await,
                    holder if holder != identity => return Ok::<_, Error>(()),
                    _ => {
                        let mut lease = lease.unwrap_or_default();
                        lease.spec.get_or_insert_default().holder_identity = Some(String::new());
                        match self.write(lease).await {
                            // A renewal was still on its way.
                            Err(error) if error.code == 409 => {}
                            released => released.map(|()| tracing::info!(lease = self.name, "released the lease"))?,
                        }
                    }
                }
            }
        };
        let resigned = timeout(SUCCESSOR_WITHIN, resign).await;
        resigned
            .is_ok_and(|ended| ended.inspect_err(|error| tracing::warn!(%error, "cannot release the lease")).is_ok())
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        read(&self.client, &self.namespace, &self.name).await
    }

    /// Fails with 409 if the Lease is not as it was read.
    async fn write(&self, mut lease: Lease) -> Result<(), Error> {
        let resource = self.client.resolve(&kind()).await?;
        let exists = lease.metadata.name.replace(self.name.clone()).is_some();
        let request = Request::to(&resource, Some(&self.namespace), exists.then_some(&self.name), None)?;
        let method = if exists { Method::PUT } else { Method::POST };
        self.client.send(&request.with_body(method, json!(lease).to_string())).await.map(drop)
    }
}

impl ObservedLease {
    fn new(lease: Option<Lease>) -> Self {
        Self { lease, free_at: Instant::now(), read_at: Instant::now() }
    }

    fn update(&mut self, lease: Option<Lease>, identity: &str, default_duration: Duration) {
        if spec(&lease) != spec(&self.lease) {
            let lasts = |lease: &Option<Lease>| {
                is_held_by_another(lease, identity).then(|| duration(lease).unwrap_or(default_duration))
            };
            // Whoever held a Lease that is then deleted, or restored from a backup, doesn't know it yet.
            let is_undone = lease.is_none() || version(&lease) < version(&self.lease);
            let remaining = lasts(&lease).max(lasts(&self.lease).filter(|_| is_undone));
            self.free_at = Instant::now() + remaining.unwrap_or_default();
        }
        self.lease = lease;
        self.read_at = Instant::now();
    }

    /// A holder that was silent during an outage may well be alive, and only it has the plugins' `state`.
    /// An error now and then is no outage, and must not put off a failover.
    fn defer_to_holder(&mut self, identity: &str, grace: Duration) {
        if is_held_by_another(&self.lease, identity) && self.read_at.elapsed() >= grace / 2 {
            self.free_at = self.free_at.max(Instant::now() + grace);
        }
    }
}

impl Sampled for Election {
    fn sample(&self, samples: &mut Samples) {
        samples.add(Measure::Leader, &[("name", &self.name)], self.term.borrow().is_some().into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(lease: serde_json::Value) -> Option<Lease> {
        serde_json::from_value(lease).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_is_free_only_once_its_holder_must_have_stopped() {
        let lease = |holder, second| {
            let renewed = jiff::Timestamp::from_second(second).unwrap().to_string();
            parse(json!({"spec": {"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 7}}))
        };
        let start = Instant::now();
        let mut seen = ObservedLease::new(None);
        let steps = [(lease("other", 1), 7), (lease("other", 1), 7), (lease("other", 2), 9), (None, 10)];
        for (lease, free_at) in steps.into_iter().chain([(lease("", 3), 4), (lease("me", 4), 5), (None, 6)]) {
            seen.update(lease, "me", Duration::from_secs(15));
            assert_eq!((seen.free_at - start).as_secs(), free_at);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_errors_that_last_put_off_a_failover() {
        let grace = Duration::from_secs(10);
        let mut seen = ObservedLease::new(parse(json!({"spec": {"holderIdentity": "other"}})));
        for (failing_for, put_off) in [(2, Duration::ZERO), (8, grace)] {
            tokio::time::advance(Duration::from_secs(failing_for)).await;
            seen.defer_to_holder("me", grace);
            assert_eq!(seen.free_at.saturating_duration_since(Instant::now()), put_off);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_restored_lease_is_not_free_before_the_one_that_it_replaced() {
        let lease = |holder: &str, version: &str| {
            parse(json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": holder}}))
        };
        for restored in ["me", ""] {
            let mut seen = ObservedLease::new(lease("other", "10"));
            seen.update(lease(restored, "9"), "me", Duration::from_secs(15));
            assert_eq!(seen.free_at - Instant::now(), Duration::from_secs(15));
        }
    }
}
