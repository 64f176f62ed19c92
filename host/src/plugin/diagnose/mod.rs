//! Says what a plugin did or would do, and changes nothing.

mod explain;
mod preview;
mod replay;
mod understudy;

pub(crate) use self::{
    explain::{Explanation, Question},
    preview::{Comparison, Preview},
    replay::replay,
};
