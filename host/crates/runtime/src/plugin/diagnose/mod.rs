//! Says what a plugin did or would do, and changes nothing.

mod dry_run;
mod explain;
mod preview;
mod replay;
mod webhooks;

pub use self::{
    explain::{Explanation, Question},
    preview::{Comparison, Preview},
    replay::replay,
    webhooks::WebhookPreview,
};
