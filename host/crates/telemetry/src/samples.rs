//! Metrics that are read off the host's parts at each scrape, rather than kept up to date.

use std::{collections::BTreeMap, fmt, time::Duration};

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

use super::declared::escape;

/// What a sample measures.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Measure {
    Leader,
    Condition,
    ConditionReason,
    Revision,
    Swaps,
    Rollbacks,
    RolloutPercent,
    Watches,
    CachedObjects,
    /// It is sampled in nanoseconds, and served in seconds.
    CpuTime,
    CacheBytes,
    CachesWithoutBodies,
    Namespaces,
    MemoryBytes,
    MemoryWaiting,
    MemoryBudget,
    ApiRequests,
    FailingKeys,
    Suspended,
    CertificateExpiry,
}

impl Measure {
    fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::Leader => ("leader_election_master_status", "Whether this replica holds the Lease"),
            Self::Condition => ("kubegraft_condition", "Whether a Plugin's condition is true"),
            Self::ConditionReason => ("kubegraft_condition_reason", "The reason that a Plugin's condition has"),
            Self::Revision => ("kubegraft_revision_info", "The revision that runs"),
            Self::Swaps => ("kubegraft_swaps", "Revisions that replaced a running one"),
            Self::Rollbacks => ("kubegraft_rollbacks", "Revisions that were rolled back"),
            Self::RolloutPercent => {
                ("kubegraft_rollout_percent", "The share of keys that the new revision has in a rollout")
            }
            Self::Watches => ("kubegraft_watches", "Watches that plugins hold"),
            Self::CachedObjects => ("kubegraft_cached_objects", "Objects in the cache"),
            Self::CpuTime => ("kubegraft_cpu_seconds", "CPU time of a plugin's calls"),
            Self::CacheBytes => ("kubegraft_cache_bytes", "Memory held by the caches that a plugin uses"),
            Self::CachesWithoutBodies => {
                ("kubegraft_caches_without_bodies", "Watches whose cache is past its share, and keeps only metadata")
            }
            Self::Namespaces => ("kubegraft_namespaces", "A confined plugin's namespaces, by state"),
            Self::MemoryBytes => ("kubegraft_memory_bytes", "What is drawn on the memory budget, by use"),
            Self::MemoryWaiting => ("kubegraft_memory_waiting", "Work that waits for memory"),
            Self::MemoryBudget => ("kubegraft_memory_budget_bytes", "The memory that the host keeps within"),
            Self::ApiRequests => ("kubegraft_api_requests", "A plugin's requests to API servers"),
            Self::FailingKeys => ("kubegraft_failing_keys", "Keys whose reconciles keep failing"),
            Self::Suspended => ("kubegraft_suspended", "Whether a Plugin's spec suspends it"),
            Self::CertificateExpiry => {
                ("kubegraft_webhook_certificate_expiry_timestamp_seconds", "When the webhooks' certificate expires")
            }
        }
    }
}

/// A part that has something to measure.
pub trait Sampled: Send + Sync {
    fn sample(&self, samples: &mut Samples);
}

/// One scrape's values. Those with the same labels add up.
#[derive(Default)]
pub struct Samples(BTreeMap<Measure, BTreeMap<Labels, u64>>);

type Labels = Vec<(&'static str, String)>;

impl Samples {
    pub fn add(&mut self, measure: Measure, labels: &[(&'static str, &str)], value: u64) {
        let labels = labels.iter().map(|(name, value)| (*name, escape(value))).collect();
        *self.0.entry(measure).or_default().entry(labels).or_default() += value;
    }

    pub(super) fn encode(self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for (measure, series) in self.0 {
            let (name, help) = measure.name_and_help();
            let is_counter =
                matches!(measure, Measure::Swaps | Measure::Rollbacks | Measure::CpuTime | Measure::ApiRequests);
            let kind = if is_counter { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in series {
                let series = family.encode_family(&labels)?;
                match measure {
                    Measure::CpuTime => ConstCounter::new(Duration::from_nanos(value).as_secs_f64()).encode(series)?,
                    _ if is_counter => ConstCounter::new(value).encode(series)?,
                    _ => ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)).encode(series)?,
                }
            }
        }
        Ok(())
    }
}
