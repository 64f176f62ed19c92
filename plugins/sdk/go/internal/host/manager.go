package host

import "time"

// Lookups is the part of [Manager] that the test kit has too.
type Lookups interface {
	// Discovery returns nil if the cluster has no such document.
	Discovery(path string) ([]byte, error)
	Indexed(index, uid, resourceVersion string, values []string)
}

// Manager is the WIT's interface of that name.
type Manager interface {
	Lookups
	Enqueue(controller string, key Key, after time.Duration)
	Watch(controller string, watch []byte) error
	ExportMetrics(samples []Sample)
}

// Sample is one series of a Prometheus registry.
type Sample struct {
	Name   string
	Labels []Pair
	Value  float64
}
