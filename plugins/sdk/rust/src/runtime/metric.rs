//! A plugin's own Prometheus metrics.

use serde::Serialize;

use crate::host;

/// A metric with `LABELS` labels, which the host serves as `kubegraft_plugin_<name>`.
/// [`Manifest::metric`](crate::Manifest::metric) must declare it.
///
/// ```no_run
/// use kubegraft_sdk::Metric;
///
/// const BACKUPS: Metric<1> = Metric::counter("backups", "Backups taken.", ["result"]);
///
/// BACKUPS.record(["success"], 1.0);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Metric<const LABELS: usize = 0> {
    name: &'static str,
    help: &'static str,
    type_: &'static str,
    labels: [&'static str; LABELS],
    buckets: &'static [f64],
}

/// A metric, as the manifest declares it.
#[derive(Serialize)]
pub(crate) struct Declaration {
    name: &'static str,
    help: &'static str,
    r#type: &'static str,
    labels: Vec<&'static str>,
    buckets: &'static [f64],
}

impl<const LABELS: usize> Metric<LABELS> {
    /// A sum of the recorded values, which must not be negative. It is served with `_total` added.
    pub const fn counter(name: &'static str, help: &'static str, labels: [&'static str; LABELS]) -> Self {
        Self { name, help, type_: "counter", labels, buckets: &[] }
    }

    /// The last recorded value.
    pub const fn gauge(name: &'static str, help: &'static str, labels: [&'static str; LABELS]) -> Self {
        Self { type_: "gauge", ..Self::counter(name, help, labels) }
    }

    /// The recorded values' distribution. `buckets` are ascending upper bounds; none means
    /// Prometheus's, from 0.005 to 10.
    pub const fn histogram(
        name: &'static str,
        help: &'static str,
        labels: [&'static str; LABELS],
        buckets: &'static [f64],
    ) -> Self {
        Self { name, help, type_: "histogram", labels, buckets }
    }

    /// Adds to a counter, sets a gauge or observes into a histogram, given a value for each label.
    pub fn record(&self, labels: [&str; LABELS], value: f64) {
        let labels: Vec<_> = self.labels.iter().zip(labels).map(|(&name, value)| (name.into(), value.into())).collect();
        host::measure(self.name, &labels, value);
    }

    pub(crate) fn declaration(self) -> Declaration {
        let Self { name, help, type_, labels, buckets } = self;
        Declaration { name, help, r#type: type_, labels: labels.into(), buckets }
    }
}
