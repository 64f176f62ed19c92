//! The host itself, mostly driven through the `probe` guest.

mod access;
mod bad_input;
mod charts;
mod commands;
mod network;
pub mod probe;
mod reads;
mod reuse;
mod routing;
mod sandbox;
mod swap;
mod telemetry;
mod watches;
