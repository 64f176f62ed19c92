package kubegrafttest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"slices"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
)

// The real host only logs an Event or a measurement that it refuses, which a test should not miss.

func (c caller) Event(regarding []byte, warning bool, reason, note string) {
	var object kubegraft.Metadata
	if err := json.Unmarshal(regarding, &object); err != nil {
		c.t.Error(err)
	}
	severity := map[bool]string{false: "Normal", true: "Warning"}[warning]
	event := fields{"regarding": blob{regarding}, "severity": severity, "reason": reason, "note": note}
	if _, err := c.call(fields{"event": event}); err != nil && c.isWebhook {
		c.t.Errorf("recording the Event %s: %v", reason, err)
	} else if kubegraft.IsForbidden(err) {
		c.t.Errorf("the manifest does not allow the Event %s; add kubegraft.AllowEvents() to its Rules", reason)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.events = append(c.events, Event{object.Kind, kubegraft.KeyOf(&object), warning, reason, note})
}

func (c caller) Measure(name string, labels []host.Pair, value float64) {
	i := slices.IndexFunc(c.manifest.Metrics, func(metric kubegraft.Metric) bool { return metric.Name == name })
	if i < 0 {
		c.t.Errorf("the manifest lacks the metric %s; add it to its Metrics", name)
		return
	}
	var labelValues []string
	for _, label := range labels {
		labelValues = append(labelValues, label.Value)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.manifest.Metrics[i].Type != kubegraft.Gauge {
		value += c.metrics[series(name, labelValues)]
	}
	c.metrics[series(name, labelValues)] = value
}

func (caller) PluginName() string { return pluginName }

func (caller) GenerateRSA(bits int) ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, bits)
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKCS8PrivateKey(key)
}
