//! The metrics of a plugin's webhooks, under controller-runtime's names.

use std::{fmt, sync::Arc, time::Instant};

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::Counter, gauge::Gauge, histogram::Histogram},
};

use super::declared::escape;

/// These are Prometheus's default bounds, which controller-runtime uses, continued in both directions.
const BUCKETS: [f64; 16] =
    [0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const CODES: [&str; 2] = ["200", "500"];

#[derive(Debug)]
pub struct WebhookMetrics {
    pub(super) plugin: String,
    /// It is empty for the plugin's conversions.
    pub(super) name: String,
    /// There is a counter for each of [`CODES`].
    requests: [Counter; 2],
    in_flight: Gauge,
    latency: Histogram,
    pub panics: Counter,
}

/// A request in flight. One that is dropped has failed.
pub struct WebhookRequest<'a> {
    metrics: &'a WebhookMetrics,
    began: Instant,
    is_answered: bool,
}

impl WebhookMetrics {
    pub(super) fn new(plugin: &str, name: &str) -> Self {
        Self {
            plugin: plugin.to_owned(),
            name: name.to_owned(),
            requests: Default::default(),
            in_flight: Gauge::default(),
            latency: Histogram::new(BUCKETS),
            panics: Counter::default(),
        }
    }

    pub fn begin(&self) -> WebhookRequest<'_> {
        self.in_flight.inc();
        WebhookRequest { metrics: self, began: Instant::now(), is_answered: false }
    }

    /// As in controller-runtime, the label `webhook` is the path.
    fn labels(&self) -> Vec<(&'static str, String)> {
        let plugin = escape(&self.plugin);
        let path = match self.name.as_str() {
            "" => format!("/convert/{plugin}"),
            name => format!("/admit/{plugin}/{name}"),
        };
        vec![("plugin", plugin), ("webhook", path)]
    }
}

impl WebhookRequest<'_> {
    /// A denial is an answer too.
    pub fn end(mut self, is_answered: bool) {
        self.is_answered = is_answered;
    }
}

impl Drop for WebhookRequest<'_> {
    fn drop(&mut self) {
        self.metrics.in_flight.dec();
        self.metrics.latency.observe(self.began.elapsed().as_secs_f64());
        self.metrics.requests[usize::from(!self.is_answered)].inc();
    }
}

type Pick = fn(&WebhookMetrics) -> Option<&dyn EncodeMetric>;

const PER_WEBHOOK: [(&str, &str, Pick); 4] = [
    ("controller_runtime_webhook_latency_seconds", "How long webhooks take", |m| Some(&m.latency)),
    ("controller_runtime_webhook_requests_in_flight", "Webhook requests being served", |m| Some(&m.in_flight)),
    ("controller_runtime_webhook_panics", "Admission calls that trapped or ran out of memory", |m| {
        (!m.name.is_empty()).then_some(&m.panics)
    }),
    ("controller_runtime_conversion_webhook_panics", "Conversions that trapped or ran out of memory", |m| {
        m.name.is_empty().then_some(&m.panics)
    }),
];

pub(super) fn encode(all: &[Arc<WebhookMetrics>], encoder: &mut DescriptorEncoder) -> fmt::Result {
    if !all.is_empty() {
        let (name, help) = ("controller_runtime_webhook_requests", "Webhook requests, by HTTP status code");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for metrics in all {
            for (code, count) in CODES.into_iter().zip(&metrics.requests) {
                count.encode(family.encode_family(&[metrics.labels(), vec![("code", code.into())]].concat())?)?;
            }
        }
    }
    for (name, help, pick) in PER_WEBHOOK {
        let series = Vec::from_iter(all.iter().filter_map(|metrics| Some((metrics.labels(), pick(metrics)?))));
        let Some((_, first)) = series.first() else { continue };
        let mut family = encoder.encode_descriptor(name, help, None, first.metric_type())?;
        for (labels, metric) in series {
            metric.encode(family.encode_family(&labels)?)?;
        }
    }
    Ok(())
}
