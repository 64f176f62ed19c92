package host

import "time"

// Manager is the WIT's interface of that name. Only the real host has it.
type Manager interface {
	Enqueue(controller string, key Key, after time.Duration)
	Watch(controller string, watch []byte) error
	// Discovery returns nil if the cluster has no such document.
	Discovery(path string) ([]byte, error)
	Indexed(index, uid, resourceVersion string, values []string)
	ExportMetrics(samples []Sample)
}

// Sample is one series of a Prometheus registry.
type Sample struct {
	Name   string
	Labels []Pair
	Value  float64
}
