//! The host's metrics, under controller-runtime's names so that existing dashboards work.
//!
//! The registry holds only weak references, so a series disappears with what it measures.

use std::{
    fmt,
    sync::{Arc, LazyLock, Weak},
};

use kubegraft_api::interface::Metric;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{
    Running, Sampled, Samples,
    declared::{self, DeclaredMetric, escape},
    exported::{self, ExportedMetrics},
    process,
    webhook::{self, WebhookMetrics},
};

/// These are controller-runtime's bounds, continued downwards because a call can take microseconds.
const RECONCILE_BUCKETS: [f64; 43] = [
    0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8,
    0.9, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0,
    40.0, 50.0, 60.0,
];

/// Everything that one host measures.
#[derive(Debug, Default)]
pub struct Metrics {
    controllers: Mutex<Vec<Weak<ControllerMetrics>>>,
    webhooks: Mutex<Vec<Weak<WebhookMetrics>>>,
    declared: Mutex<Vec<Weak<DeclaredMetric>>>,
    exported: Mutex<Vec<Weak<ExportedMetrics>>>,
    sampled: Mutex<Vec<Weak<dyn Sampled>>>,
}

impl Metrics {
    /// Samples `part` at each scrape, for as long as it lasts.
    pub fn observe<T: Sampled + 'static>(&self, part: &Arc<T>) {
        let mut sampled = self.sampled.lock();
        sampled.retain(|part| part.strong_count() > 0);
        sampled.push(Arc::downgrade(part) as _);
    }

    /// A controller's series, which go on from an earlier revision's if those still exist.
    pub fn controller(&self, plugin: &str, controller: &str) -> Arc<ControllerMetrics> {
        let same = |metrics: &ControllerMetrics| metrics.plugin == plugin && metrics.controller == controller;
        find_or_add(&self.controllers, same, || ControllerMetrics {
            plugin: plugin.to_owned(),
            controller: controller.to_owned(),
            results: Default::default(),
            terminal_errors: Counter::default(),
            panics: Counter::default(),
            timeouts: Counter::default(),
            time: Histogram::new(RECONCILE_BUCKETS),
            active_workers: Gauge::default(),
            max_workers: Gauge::default(),
            queue: QueueMetrics::default(),
        })
    }

    /// The same for an admission webhook, or with no name for a plugin's conversions.
    pub fn webhook(&self, plugin: &str, name: &str) -> Arc<WebhookMetrics> {
        find_or_add(&self.webhooks, |it| it.plugin == plugin && it.name == name, || WebhookMetrics::new(plugin, name))
    }

    /// A metric from a manifest, which goes on from an earlier revision's if it is declared alike.
    pub fn declare(&self, plugin: &str, metric: &Metric) -> Arc<DeclaredMetric> {
        let clashes = |other: &Arc<DeclaredMetric>| {
            other.plugin != plugin && other.metric.name == metric.name && other.metric.kind != metric.kind
        };
        if let Some(other) = alive(&self.declared).into_iter().find(clashes) {
            // Refusing the revision would let one plugin keep another from loading.
            tracing::warn!(
                "the metric {} is not served, as the plugin {} has one of another type; rename one",
                metric.name,
                other.plugin
            );
            return Arc::new(DeclaredMetric::new(plugin, metric));
        }
        let same = |other: &DeclaredMetric| other.plugin == plugin && other.metric == *metric;
        find_or_add(&self.declared, same, || DeclaredMetric::new(plugin, metric))
    }

    /// A plugin's revisions share them.
    pub fn exported(&self, plugin: &str) -> Arc<ExportedMetrics> {
        find_or_add(&self.exported, |it| it.plugin == plugin, || ExportedMetrics::new(plugin))
    }

    /// All series in the OpenMetrics text format.
    pub(crate) fn to_text(self: &Arc<Self>) -> String {
        let mut registry = Registry::default();
        let requests = REQUESTS.clone();
        registry.register("rest_client_requests", "Requests to API servers, by status code, method and host", requests);
        registry.register_collector(Box::new(self.clone()));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String grows");
        text
    }
}

fn alive<T: ?Sized>(all: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    all.lock().iter().filter_map(Weak::upgrade).collect()
}

fn find_or_add<T>(all: &Mutex<Vec<Weak<T>>>, same: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> Arc<T> {
    let mut all = all.lock();
    all.retain(|entry| entry.strong_count() > 0);
    let found = all.iter().filter_map(Weak::upgrade).find(|entry| same(entry));
    found.unwrap_or_else(|| {
        let entry = Arc::new(new());
        all.push(Arc::downgrade(&entry));
        entry
    })
}

/// The `result` label of `controller_runtime_reconcile_total`.
#[derive(Clone, Copy, Debug)]
pub enum ReconcileResult {
    Success,
    Error,
    Requeue,
    RequeueAfter,
}

impl ReconcileResult {
    const LABELS: [&str; 4] = ["success", "error", "requeue", "requeue_after"];

    pub fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }
}

#[derive(Debug)]
pub struct ControllerMetrics {
    plugin: String,
    controller: String,
    /// There is a counter for each [`ReconcileResult`].
    pub results: [Counter; 4],
    pub terminal_errors: Counter,
    pub panics: Counter,
    pub timeouts: Counter,
    pub time: Histogram,
    pub active_workers: Gauge,
    pub max_workers: Gauge,
    pub queue: QueueMetrics,
}

/// Clones update the same series.
#[derive(Clone, Debug)]
pub struct QueueMetrics {
    /// The backlog, and then the keys that a change has queued.
    pub depth: [Gauge; 2],
    pub running: Running,
    pub adds: Counter,
    pub retries: Counter,
    pub waited: Histogram,
    pub worked: Histogram,
}

impl Default for QueueMetrics {
    fn default() -> Self {
        let seconds = || Histogram::new(exponential_buckets(1e-8, 10.0, 12));
        Self {
            depth: Default::default(),
            running: Running::default(),
            adds: Counter::default(),
            retries: Counter::default(),
            waited: seconds(),
            worked: seconds(),
        }
    }
}

/// The priorities that controller-runtime gives to listed and to changed objects.
const PRIORITIES: [&str; 2] = ["-100", "0"];

type Pick = fn(&ControllerMetrics) -> &dyn EncodeMetric;

/// Counters get `_total` added when they are encoded.
const PER_CONTROLLER: [(&str, &str, Pick); 13] = [
    ("controller_runtime_reconcile_errors", "Reconciles that failed", |m| &m.results[ReconcileResult::Error as usize]),
    ("controller_runtime_terminal_reconcile_errors", "Reconciles that failed for good", |m| &m.terminal_errors),
    ("controller_runtime_reconcile_panics", "Reconciles that trapped or ran out of memory", |m| &m.panics),
    ("controller_runtime_reconcile_timeouts", "Reconciles that ran out of CPU or wall time", |m| &m.timeouts),
    ("controller_runtime_reconcile_time_seconds", "How long reconciles take", |m| &m.time),
    ("controller_runtime_active_workers", "Reconciles running now", |m| &m.active_workers),
    ("controller_runtime_max_concurrent_reconciles", "Reconciles that may run at once", |m| &m.max_workers),
    ("workqueue_adds", "Keys that became ready", |m| &m.queue.adds),
    ("workqueue_retries", "Keys put back with a delay", |m| &m.queue.retries),
    ("workqueue_queue_duration_seconds", "How long keys wait for a worker", |m| &m.queue.waited),
    ("workqueue_work_duration_seconds", "How long keys hold a worker", |m| &m.queue.worked),
    ("workqueue_unfinished_work_seconds", "How long the running keys have run, in all", |m| &m.queue.running.total),
    ("workqueue_longest_running_processor_seconds", "How long the oldest one has run", |m| &m.queue.running.longest),
];

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let controllers = alive(&self.controllers);
        let labels = |metrics: &ControllerMetrics| {
            vec![("plugin", escape(&metrics.plugin)), ("controller", metrics.controller.clone())]
        };
        if let Some(first) = controllers.first() {
            let kind = first.results[0].metric_type();
            let mut family =
                encoder.encode_descriptor("controller_runtime_reconcile", "Reconciles, by result", None, kind)?;
            for metrics in &controllers {
                for (result, count) in ReconcileResult::LABELS.into_iter().zip(&metrics.results) {
                    let labels = [labels(metrics), vec![("result", result.into())]].concat();
                    count.encode(family.encode_family(&labels)?)?;
                }
            }
            let help = "Keys waiting for a worker";
            let mut family = encoder.encode_descriptor("workqueue_depth", help, None, MetricType::Gauge)?;
            for metrics in &controllers {
                for (priority, depth) in PRIORITIES.into_iter().zip(&metrics.queue.depth) {
                    let mut labels = labels(metrics);
                    labels.extend([("name", metrics.controller.clone()), ("priority", priority.into())]);
                    depth.encode(family.encode_family(&labels)?)?;
                }
            }
            controllers.iter().for_each(|metrics| metrics.queue.running.update_gauges());
            for (name, help, pick) in PER_CONTROLLER {
                let mut family = encoder.encode_descriptor(name, help, None, pick(first).metric_type())?;
                for metrics in &controllers {
                    let mut labels = labels(metrics);
                    labels.extend(name.starts_with("workqueue").then(|| ("name", metrics.controller.clone())));
                    pick(metrics).encode(family.encode_family(&labels)?)?;
                }
            }
        }
        webhook::encode(&alive(&self.webhooks), &mut encoder)?;
        let mut samples = Samples::default();
        alive(&self.sampled).iter().for_each(|part| part.sample(&mut samples));
        samples.encode(&mut encoder)?;
        process::encode(&mut encoder)?;
        exported::encode(&alive(&self.exported), &mut encoder)?;
        declared::encode(alive(&self.declared), &mut encoder)
    }
}

/// `rest_client_requests_total`, which is process-wide as it is in client-go.
static REQUESTS: LazyLock<Family<RequestLabels, Counter>> = LazyLock::new(Family::default);

type RequestLabels = [(&'static str, String); 3];

pub fn count_request(host: &str, method: &http::Method, status: Option<http::StatusCode>) {
    let code = status.as_ref().map_or("<error>", http::StatusCode::as_str);
    REQUESTS.get_or_create(&[("code", code.into()), ("host", host.into()), ("method", method.to_string())]).inc();
}
