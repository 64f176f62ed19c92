package kubegraft

import (
	"context"
	"fmt"

	"kubegraft.io/kubegraft/internal/host"
)

// MetricType is what [Metric.Record] does with a value.
type MetricType string

// A counter adds values up, a gauge keeps the last, and a histogram counts them in buckets.
const (
	Counter   MetricType = "counter"
	Gauge     MetricType = "gauge"
	Histogram MetricType = "histogram"
)

// Metric is served by the host as kubegraft_plugin_NAME, with _total added for a counter. List it in the
// [Manifest].
type Metric struct {
	// Name has lower-case letters, digits and "_".
	Name   string     `json:"name"`
	Type   MetricType `json:"type"`
	Help   string     `json:"help"`
	Labels []string   `json:"labels,omitempty"`
	// Buckets are a histogram's upper bounds. Default: Prometheus's, from 0.005 to 10.
	Buckets []float64 `json:"buckets,omitempty"`
}

// Record takes a value for each of the metric's Labels, in their order, and panics otherwise.
func (m Metric) Record(ctx context.Context, value float64, labelValues ...string) {
	if len(labelValues) != len(m.Labels) {
		panic(fmt.Sprintf("the metric %s has the labels %v, and was given %d values", m.Name, m.Labels, len(labelValues)))
	}
	labels := make([]host.Pair, len(m.Labels))
	for i, name := range m.Labels {
		labels[i] = host.Pair{Name: name, Value: labelValues[i]}
	}
	host.From(ctx).Measure(m.Name, labels, value)
}
