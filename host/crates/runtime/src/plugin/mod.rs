//! Runs plugins: joins their watches, queues and sandboxed calls, and swaps their revisions.
//!
//! `swap` makes a [`Revision`] the current one in the plugin's [`PluginState`], and a `rollout` guards it until
//! it has shown that it works. A worker in `work` takes a key from a queue, asks `selection` which revision gets it, and
//! calls that revision. Each reconcile leaves an entry in the `history`, which `diagnose` reads.

mod diagnose;
mod history;
mod host;
mod limiter;
mod requeue;
mod revision;
mod rollout;
mod selection;
mod state;
mod swap;
mod tenant;
mod webhooks;
mod work;

pub use diagnose::{Comparison, Explanation, Preview, Question, WebhookPreview, replay};
pub use history::{DEFAULT_HISTORY, Entry, Records, TraceFolder, TracePolicy};
pub use host::{Host, check_plugin_name};
pub use revision::{ActivationError, ActivationRetries, Cause, DryRunSummary, Revision};
pub use rollout::{Analysis, HeldDelete, Next, Progress, RestoreReport, Rollout, RolloutJournal, RolloutPlan, Share};
pub use state::PluginState;
pub use swap::{CallsPaused, Candidate, Plugin};
pub use webhooks::{AdmissionRequest, Canary, Regression, Routing, Verdict, WebhookRevision, Webhooks};
