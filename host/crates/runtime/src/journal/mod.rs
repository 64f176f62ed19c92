//! The record of a call: each request that the plugin made of the host, and the response.
//!
//! Every call has one. The history keeps a summary of it, a trace is all of it, and `diff` and a rollout compare two.

mod blob;
mod diff;
mod overflow;
mod redact;
mod response;
mod result;
mod review;
mod trace;

use std::{fmt, sync::Arc, time::Instant};

use kubegraft_common::memory::budget;
use kubegraft_sandbox::RecordedEnv;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::overflow::OverflowSecrets;
pub use self::{
    blob::Blob,
    diff::{Change, Difference, Effects, carry, describe},
    redact::{Redactor, is_like},
    response::{AffectedObject, DryRunWrite, Headers, HostResponse, size_of_pairs},
    result::{CallResult, Success},
    review::{RecordedReview, Review},
    trace::{MAX_TRACE, Subject, Trace},
};
use crate::capabilities::{Effect, HostRequest, Properties};

/// What an abridged step keeps of each name.
pub const MAX_NAME_BYTES: usize = 320;

/// What an ordinary call keeps: enough for a summary, and to know the secrets that it saw.
const BRIEF: Capacity = Capacity { steps: 64, steps_with_secrets: 1024, bytes: 128 << 10, bytes_with_secrets: 4 << 20 };
const WHOLE: Capacity =
    Capacity { steps: 20_000, steps_with_secrets: 40_000, bytes: 32 << 20, bytes_with_secrets: 32 << 20 };

const MAX_WARNINGS: usize = 16;

#[derive(Clone, Copy)]
struct Capacity {
    steps: usize,
    steps_with_secrets: usize,
    bytes: usize,
    bytes_with_secrets: usize,
}

/// One request and its response.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Step {
    #[serde(rename = "ask")]
    pub request: HostRequest,
    /// None if the call ended first.
    #[serde(rename = "answer")]
    pub response: Option<HostResponse>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.response {
            Some(response) => write!(f, "{}: {response}", self.request),
            None => write!(f, "{}: no answer", self.request),
        }
    }
}

/// Cuts a name down for a step that is abridged.
pub fn abridge_name(name: &mut String) {
    *name = kubegraft_api::model::clip(name, MAX_NAME_BYTES);
}

/// Clones write to the same contents.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<JournalContents>>);

#[derive(Default)]
pub struct JournalContents {
    pub steps: Vec<Step>,
    /// Steps that there was no room for.
    pub omitted: usize,
    /// The clock readings and the random values. Only a whole journal has them.
    pub env: Option<RecordedEnv>,
    /// The API server's, without secrets.
    pub warnings: Vec<String>,
    /// Whether some step is kept without its contents.
    is_abridged: bool,
    overflow: OverflowSecrets,
    bytes: usize,
    waiting: usize,
    /// When the first step began, and when the last did.
    request_times: Option<(Instant, Instant)>,
    met_failing_server: bool,
}

/// A step that has begun.
pub struct Pending {
    position: Option<usize>,
    properties: Properties,
}

impl Journal {
    /// A journal that keeps all that is needed to run the call again.
    pub fn whole(env: RecordedEnv) -> Self {
        Self(Arc::new(Mutex::new(JournalContents { env: Some(env), ..JournalContents::default() })))
    }

    pub fn env(&self) -> Option<RecordedEnv> {
        self.0.lock().env.clone()
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        let contents = self.0.lock();
        contents.bytes + contents.steps.len() * size_of::<Step>() + contents.overflow.bytes()
    }

    pub fn begin(&self, request: &HostRequest) -> Pending {
        let contents = &mut *self.0.lock();
        let properties = request.properties();
        let capacity = contents.capacity();
        let now = Instant::now();
        contents.waiting += 1;
        contents.request_times = Some((contents.request_times.map_or(now, |(first, _)| first), now));
        let limit = match properties.effect {
            _ if properties.bears_secrets => capacity.steps_with_secrets,
            Effect::Read => capacity.steps,
            // Whoever asks why wants the writes most, so reads can't crowd them out.
            Effect::Notify | Effect::Write => 2 * capacity.steps,
        };
        let position = contents.steps.len();
        let fits = position < limit && contents.admit(request.size(), properties.bears_secrets);
        if !fits && properties.bears_secrets {
            contents.overflow.note(|redactor| redactor.request(&mut request.clone()));
        }
        if position >= limit {
            contents.omitted += 1;
            return Pending { position: None, properties };
        }
        let mut request = request.clone();
        if !fits {
            request.abridge();
        }
        contents.steps.push(Step { request, response: None });
        Pending { position: Some(position), properties }
    }

    pub fn end(&self, Pending { position, properties }: Pending, response: &HostResponse) {
        let contents = &mut *self.0.lock();
        contents.waiting = contents.waiting.saturating_sub(1);
        contents.met_failing_server |= properties.is_remote && response.is_outage();
        let position = position.filter(|position| *position < contents.steps.len());
        let fits = position.is_some() && contents.admit(response.size(), properties.bears_secrets);
        if !fits && properties.bears_secrets {
            contents.overflow.note(|redactor| redactor.response(&mut response.clone()));
        }
        if let Some(position) = position {
            contents.steps[position].response = Some(if fits { response.clone() } else { response.abridged() });
        }
    }

    pub fn with_steps<T>(&self, read: impl FnOnce(&[Step]) -> T) -> T {
        read(&self.0.lock().steps)
    }

    /// See [`JournalContents::hide_overflow`].
    pub fn hide_overflow(&self, text: &mut String) {
        self.0.lock().hide_overflow(text);
    }

    pub fn warn(&self, warning: String) {
        let warnings = &mut self.0.lock().warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Takes the contents, once the call has ended.
    pub fn close(&self) -> JournalContents {
        let mut contents = std::mem::take(&mut *self.0.lock());
        let errors = contents.steps.iter_mut().filter_map(|step| match &mut step.response {
            Some(HostResponse::Error(error)) => Some(&mut error.message),
            _ => None,
        });
        errors.for_each(|text| contents.overflow.hide_in(text));
        contents
    }
}

impl JournalContents {
    /// Whether something that the call needed was down or overloaded, or never answered. A call that
    /// asks without end is cut off while it waits too, but not after waiting for half of its time.
    pub fn met_outage(&self) -> bool {
        let was_stalled = self.request_times.is_some_and(|(first, last)| last.elapsed() >= last - first);
        self.met_failing_server || (self.waiting > 0 && was_stalled)
    }

    /// Hides the secrets that a [`Redactor`] cannot learn from the steps, because there was no room for them.
    pub fn hide_overflow(&self, text: &mut String) {
        self.overflow.hide_in(text);
    }

    pub fn is_whole(&self) -> bool {
        self.omitted == 0 && !self.is_abridged
    }

    fn capacity(&self) -> Capacity {
        if self.env.is_none() {
            return BRIEF;
        }
        // A trace is copied several times while it is saved, so a small memory budget allows less.
        let bytes = WHOLE.bytes.min(budget().page_bytes() as usize);
        Capacity { bytes, bytes_with_secrets: bytes, ..WHOLE }
    }

    fn admit(&mut self, bytes: usize, bears_secrets: bool) -> bool {
        let capacity = self.capacity();
        let fits = self.bytes + bytes <= if bears_secrets { capacity.bytes_with_secrets } else { capacity.bytes };
        if fits {
            self.bytes += bytes;
        }
        self.is_abridged |= !fits;
        fits
    }
}

#[cfg(test)]
mod tests {
    use kubegraft_api::{
        Error,
        model::{ClusterRef, Key, Kind},
    };
    use serde_json::json;

    use super::*;
    use crate::capabilities::{keygen::KeygenRequest, kube::KubeRequest, state::StateRequest};

    fn exchange(journal: &Journal, request: &HostRequest, response: &HostResponse) {
        journal.end(journal.begin(request), response);
    }

    #[test]
    fn a_flood_is_kept_within_bounds_and_leaves_room_for_writes() {
        let journal = Journal::default();
        let read = StateRequest::GetState { key: "k".repeat(1 << 20) }.into();
        let large = HostResponse::Bytes(vec![0; 1 << 20].into());
        (0..200).for_each(|_| exchange(&journal, &read, &large));
        exchange(&journal, &StateRequest::ClearState { prefix: "k".into() }.into(), &HostResponse::Done);
        let contents = journal.close();
        assert_eq!((contents.steps.len(), contents.omitted, contents.is_whole()), (65, 136, false));
        assert_eq!(contents.steps[64].request.to_string(), "clear state \"k\"");
        let size = |step: &Step| step.request.size() + step.response.as_ref().unwrap().size();
        assert!(contents.steps.iter().map(size).sum::<usize>() < 5 << 20);
    }

    fn get(kind: &str) -> HostRequest {
        let kind = Kind::new("v1", kind);
        KubeRequest::Get { cluster: ClusterRef::Home, kind, key: Key::new(None, "a"), options: None }.into()
    }

    #[test]
    fn a_secret_is_known_however_many_reads_came_before() {
        let journal = Journal::default();
        (0..200).for_each(|_| exchange(&journal, &get("Pod"), &HostResponse::Absent));
        let secret = json!({"kind": "Secret", "data": {"k": "aHVudGVyMg=="}});
        exchange(&journal, &get("Secret"), &HostResponse::Bytes((&secret).into()));
        let mut error = "not hunter2".to_owned();
        Redactor::of(None, &[], &journal.close().steps).text(&mut error);
        assert_eq!(error, "not [redacted-1]");
    }

    #[test]
    fn only_a_server_that_is_down_or_silent_is_an_outage() {
        let met_outage = |request: &HostRequest, code, message: &str| {
            let journal = Journal::default();
            exchange(&journal, request, &HostResponse::Error(Error::new(code, "Any", message)));
            journal.close().met_outage()
        };
        let codes = [0, 429, 500, 503, 403, 409];
        assert_eq!(codes.map(|code| met_outage(&get("Pod"), code, "")), [true, true, true, true, false, false]);
        assert!(!met_outage(&get("Pod"), 500, "failed to create typed patch object (a; /v1, Kind=Pod): .spce"));
        assert!(!met_outage(&KeygenRequest::GenerateRsa { bits: 2048 }.into(), 429, "the host's own quota"));

        let journal = Journal::default();
        journal.begin(&get("Pod"));
        assert!(journal.close().met_outage());
    }
}
