//! The series that a plugin gathers from a Prometheus registry of its own.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use super::declared::escape;

const MAX_SERIES: usize = 10_000;
const MAX_SERIES_BYTES: usize = 2048;
/// A plugin must not pass for the host.
const HOSTS_PREFIXES: [&str; 6] =
    ["controller_runtime_", "kubegraft_", "leader_election_", "process_", "rest_client_", "workqueue_"];

type Labels = BTreeMap<String, String>;

#[derive(Debug)]
pub struct ExportedMetrics {
    pub(super) plugin: String,
    series: Mutex<BTreeMap<(String, Labels), f64>>,
}

impl ExportedMetrics {
    pub(super) fn new(plugin: &str) -> Self {
        Self { plugin: plugin.to_owned(), series: Mutex::default() }
    }

    /// Returns how many it has left out.
    pub fn replace(&self, samples: impl ExactSizeIterator<Item = (String, Vec<(String, String)>, f64)>) -> usize {
        let count = samples.len();
        let is_valid = |(name, labels, _): &(String, Vec<(String, String)>, f64)| {
            let bytes = name.len() + labels.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
            bytes <= MAX_SERIES_BYTES
                && is_name(&name.replace(':', "_"))
                && !HOSTS_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && labels.iter().all(|(name, _)| is_name(name))
        };
        let series = samples.filter(is_valid).take(MAX_SERIES).map(|(name, labels, value)| {
            let mut labels = Labels::from_iter(labels.into_iter().map(|(name, value)| (name, escape(&value))));
            // As Prometheus renames a label that clashes with one of its own.
            if let Some(own) = labels.insert("plugin".to_owned(), escape(&self.plugin)) {
                labels.insert("exported_plugin".to_owned(), own);
            }
            ((name, labels), value)
        });
        let series = BTreeMap::from_iter(series);
        let kept = series.len();
        *self.series.lock() = series;
        count - kept
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// They have no type, so that each keeps its exact name. PromQL needs none.
pub(super) fn encode(all: &[Arc<ExportedMetrics>], encoder: &mut DescriptorEncoder) -> fmt::Result {
    let mut families = BTreeMap::<String, Vec<(Vec<(String, String)>, f64)>>::new();
    for ((name, labels), value) in all.iter().flat_map(|exported| exported.series.lock().clone()) {
        families.entry(name).or_default().push((labels.into_iter().collect(), value));
    }
    for (name, series) in families {
        let mut family = encoder.encode_descriptor(&name, "A plugin's own metric", None, MetricType::Unknown)?;
        for (labels, value) in series {
            ConstGauge::new(value).encode(family.encode_family(&labels)?)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::Metrics;

    #[test]
    fn a_series_keeps_its_name_and_cannot_pass_for_the_hosts_or_another_plugins() {
        let metrics = std::sync::Arc::new(Metrics::default());
        let exported = metrics.exported("a");
        let sample = |name: &str, label: &str| (name.to_owned(), vec![(label.to_owned(), "b\"".to_owned())], 2.5);
        let samples =
            [sample("jobs_total", "plugin"), sample("kubegraft_swaps", "x"), sample("a b", "x"), sample("a", "")];
        assert_eq!(exported.replace(samples.into_iter()), 3);
        let text = metrics.to_text();
        assert!(text.contains(r#"jobs_total{exported_plugin="b\"",plugin="a"} 2.5"#), "{text}");
    }
}
