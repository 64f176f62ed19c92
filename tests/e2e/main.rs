//! The end-to-end tests. They are one binary, so that they link once and share control planes.

mod bundled_records;
mod catapult;
mod chart;
mod compatibility;
mod conformance;
mod fleet;
mod guarantees;
mod harness;
mod host;
mod hostile;
mod inmemory_cluster;
mod kubeflex_vcluster;
mod library;
mod listeners;
mod manifest_reference;
mod projects;
mod registry;
mod released;
mod replicator;
mod sdk;
mod sdk_http;
mod sdk_kit;
mod sdk_units;
mod serve;
mod virtualcluster;
mod widget;
