//! Runs plugins: joins their watches, queues and sandboxed calls, and swaps their revisions.

mod candidate;
mod controller;
mod host;
mod requests;
mod review;
mod revision;
mod router;
mod running;
mod setback;
mod swap;
mod troubles;
mod watches;

pub(crate) use candidate::Candidate;
pub use host::Host;
pub(crate) use host::check_plugin_name;
pub use revision::Revision;
pub(crate) use running::{Slot, version_of};
pub(crate) use setback::{Cause, Setback, Setbacks};
pub use swap::Plugin;
use troubles::Troubles;
