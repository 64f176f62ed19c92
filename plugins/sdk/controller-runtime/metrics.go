package controllerruntime

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"kubegraft.io/kubegraft/internal/host"
)

const exportMetricsEvery = 10 * time.Second

// The host measures what these do.
var libraryPrefixes = []string{
	"certwatcher_", "controller_runtime_", "go_", "leader_election_", "process_", "rest_client_", "workqueue_",
}

// exporter hands the operator's own Prometheus metrics to the host. A collector may read objects, so it gathers only
// in the Runnables' turn, where that is part of no reconcile's trace.
type exporter struct {
	isArmed, isDue bool
}

// arm is called when something may have been measured.
func (e *exporter) arm() {
	if !e.isArmed {
		e.isArmed = true
		time.AfterFunc(exportMetricsEvery, func() { e.isDue, plugin.runnables.needsTurn = true, true })
	}
}

func (e *exporter) exportIfDue(call *call) {
	if !e.isDue {
		return
	}
	e.isArmed, e.isDue = false, false
	if samples := gather(); len(samples) > 0 {
		call.ExportMetrics(samples)
		e.arm()
	}
}

func gather() (samples []host.Sample) {
	families, err := metrics.Registry.Gather()
	if err != nil {
		hostLog.Warn("cannot gather all of its metrics", "error", err)
	}
	for _, family := range families {
		name := family.GetName()
		if slices.ContainsFunc(libraryPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			continue
		}
		for _, metric := range family.GetMetric() {
			var labels []host.Pair
			for _, label := range metric.GetLabel() {
				labels = append(labels, host.Pair{Name: label.GetName(), Value: label.GetValue()})
			}
			add := func(suffix string, value float64, more ...host.Pair) {
				samples = append(samples, host.Sample{Name: name + suffix, Labels: slices.Concat(labels, more), Value: value})
			}
			switch histogram, summary := metric.GetHistogram(), metric.GetSummary(); {
			case histogram != nil:
				for _, bucket := range histogram.GetBucket() {
					add("_bucket", float64(bucket.GetCumulativeCount()), bound("le", bucket.GetUpperBound()))
				}
				add("_bucket", float64(histogram.GetSampleCount()), host.Pair{Name: "le", Value: "+Inf"})
				add("_sum", histogram.GetSampleSum())
				add("_count", float64(histogram.GetSampleCount()))
			case summary != nil:
				for _, quantile := range summary.GetQuantile() {
					add("", quantile.GetValue(), bound("quantile", quantile.GetQuantile()))
				}
				add("_sum", summary.GetSampleSum())
				add("_count", float64(summary.GetSampleCount()))
			default:
				// The two that it is not count as zero.
				add("", metric.GetCounter().GetValue()+metric.GetGauge().GetValue()+metric.GetUntyped().GetValue())
			}
		}
	}
	return samples
}

func bound(label string, value float64) host.Pair {
	return host.Pair{Name: label, Value: strconv.FormatFloat(value, 'g', -1, 64)}
}
