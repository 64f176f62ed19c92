//! Runs plugins: joins their watches, queues and sandboxed calls, and swaps their revisions.

mod controller;
mod host;
mod revision;
mod router;
mod running;
mod swap;
mod watches;

pub use host::Host;
pub use revision::Revision;
pub use swap::Plugin;
