//! What a call draws on the host's memory budget, beside its instance.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use kubegraft_api::{
    Error,
    interface::{ByteSize, Limits},
};
use kubegraft_common::memory::{Claim, Exhausted, Hold, budget, rounded};
use kubegraft_telemetry::{Measure, Sampled, Samples};
use tokio::sync::Mutex;

use super::{CallContext, Purpose};
use crate::{
    capabilities::{
        HostRequest,
        kube::{KubeRequest, page_bytes},
    },
    journal::HostResponse,
};

/// This covers the sandbox's own overhead, and a brief journal that is full of secrets.
const BASE_BYTES: u64 = 5 << 20;
const LARGE_REQUEST: usize = 1 << 20;

/// Lowers a limit that no call could ever reach. Most plugins use far less than they ask for, and so still run.
pub(crate) fn fit_into_budget(limits: &mut Limits) {
    let largest = ByteSize(budget().largest_instance());
    if limits.memory > largest {
        tracing::warn!(
            "its limits.memory is {}, and the host's memory budget of {} allows a call at most {largest}; if it needs \
             more, give the host more memory with the chart's resources.limits.memory or with --memory-budget",
            limits.memory,
            rounded(budget().limit()),
        );
        limits.memory = largest;
    }
}

/// The claim of the call that a request is part of. Outside any call it is a claim of the host's.
pub(crate) fn current_claim() -> Claim {
    Claim::current().unwrap_or_else(|| budget().host_account().claim(u64::MAX))
}

pub(super) struct CallMemory {
    pub claim: Claim,
    /// For what outlasts one request: the journal, unfinished lists, a dry run's changes, and the latest response.
    kept: Mutex<Hold>,
}

impl CallMemory {
    /// A call that is made on behalf of another shares its claim, since that one waits for it. `asks_old_revision` is
    /// whether this call may make such a call itself.
    pub fn new(context: &CallContext, asks_old_revision: bool) -> Self {
        Self::with(Claim::current().unwrap_or_else(|| {
            let manifest = &context.revision.manifest;
            let page = budget().page_bytes();
            let instances = manifest.limits.memory.0 * if asks_old_revision { 2 } else { 1 };
            // Unfinished lists hold up to two pages, and so does a reply while it is parsed.
            let lists = 4 * page;
            // A whole journal holds up to a page, and its HTTP bodies up to four.
            let trace = if context.journal.env().is_some() { 5 * page } else { 0 };
            let helm = if manifest.capabilities.charts.is_empty() { 0 } else { budget().limit() / 8 };
            let limit = BASE_BYTES + instances + lists + trace + helm;
            let account = context.revision.resources.state.account();
            if matches!(context.purpose, Purpose::Request | Purpose::Webhook) {
                account.claim_for_handler(limit)
            } else {
                account.claim(limit)
            }
        }))
    }

    pub fn for_replay() -> Self {
        Self::with(budget().host_account().claim(u64::MAX))
    }

    fn with(claim: Claim) -> Self {
        Self { kept: Mutex::new(claim.hold()), claim }
    }

    /// Waits for room for a page of a list. A call that waited with its page already copied would hold it uncounted.
    pub async fn before(&self, context: &CallContext, request: &HostRequest) {
        if matches!(request, HostRequest::Kube(KubeRequest::List { .. })) {
            let page = page_bytes(context.revision.manifest.limits.memory);
            // This fails only for a claim that is nearly full, which then has no need to wait.
            let _ = self.claim.make_room(page as u64).await;
        }
    }

    /// Counts what the request has left behind. Each part has a limit of its own, so a full claim need not fail it.
    pub async fn after(&self, context: &CallContext, request: &HostRequest, response: &HostResponse) {
        let state = context.states.state.get().map_or(0, |copy| copy.bytes_beyond(&context.revision.resources.state));
        let bytes = context.journal.bytes() + context.states.kube.held_bytes() + state + response.size();
        let mut kept = self.kept.lock().await;
        // The host's copy of the arguments is not counted, so a call must not wait while it holds a large one.
        if request.size() > LARGE_REQUEST {
            let _ = kept.try_resize(bytes as u64);
        } else {
            let _ = kept.resize(bytes as u64).await;
        }
    }
}

/// Reads a whole HTTP body, which counts against the current call until it is dropped. `check` is given the length of
/// each chunk first.
pub(crate) async fn collect_body(
    body: impl Body<Data = Bytes, Error = Error>,
    check: impl Fn(usize) -> Result<(), Error>,
) -> Result<Bytes, Error> {
    struct Counted {
        bytes: Vec<u8>,
        hold: Hold,
    }
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let mut body = std::pin::pin!(body);
    let mut whole = Counted { bytes: Vec::new(), hold: current_claim().hold() };
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        check(data.len())?;
        whole.hold.resize((whole.bytes.len() + data.len()) as u64).await.map_err(|Exhausted| {
            Error::new(
                413,
                "HttpResponseBodySize",
                "the body does not fit in the memory that the host has for one call",
            )
        })?;
        whole.bytes.extend_from_slice(&data);
    }
    Ok(Bytes::from_owner(whole))
}

/// Reports the process's budget in the metrics.
pub(crate) struct MemoryMetrics;

pub(crate) static MEMORY_METRICS: LazyLock<Arc<MemoryMetrics>> = LazyLock::new(|| Arc::new(MemoryMetrics));

impl Sampled for MemoryMetrics {
    fn sample(&self, samples: &mut Samples) {
        let usage = budget().usage();
        samples.add(Measure::MemoryBudget, &[], budget().limit());
        for ((plugin, purpose), bytes) in usage.bytes {
            let labels = [("plugin", plugin.as_deref().unwrap_or_default()), ("use", purpose.label())];
            samples.add(Measure::MemoryBytes, &labels, bytes);
        }
        for (plugin, waiting) in usage.waiting {
            samples.add(Measure::MemoryWaiting, &[("plugin", plugin.as_deref().unwrap_or_default())], waiting);
        }
    }
}
