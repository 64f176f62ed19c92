// Package kubegrafttest runs a plugin's handlers natively, against a host and clusters in memory. The
// kubegraft program holds them, so it must be on PATH, or its path in the variable KUBEGRAFT.
//
// Like the real host, it refuses what the manifest's rules do not allow. Like an API server, it keeps
// UIDs, versions and generations, and honours finalizers and the status subresource, which a kind has here
// if a rule names it. It has no defaults, validation, garbage collector or conflicts between field
// managers, and it fails the test on a JSON patch, a strategic patch or any other subresource.
package kubegrafttest

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
)

const pluginName = "plugin"

// Host stands in for kubegraft and its clusters.
type Host struct {
	t        testing.TB
	manifest kubegraft.Manifest
	fake     *fake

	mutex   sync.Mutex
	faults  []fault
	writes  []string
	events  []Event
	metrics map[string]float64
	// discovery has documents by their paths.
	discovery map[string]string
	indexed   map[indexedVersion][]string
}

// Event is one that the plugin recorded.
type Event struct {
	Kind         string
	Key          kubegraft.Key
	Warning      bool
	Reason, Note string
}

type fault struct {
	verb, kind string
	err        error
}

// New returns a host with empty clusters for the plugin of a manifest. It does not call Start.
func New(t testing.TB, manifest kubegraft.Manifest) *Host {
	t.Helper()
	if err := manifest.Validate(); err != nil {
		t.Fatal(err)
	}
	h := &Host{t: t, manifest: manifest, fake: startFake(t), metrics: map[string]float64{}}
	h.discovery, h.indexed = map[string]string{}, map[indexedVersion][]string{}
	if _, err := h.fake.send("open", fields{"sdk": "go", "plugin": pluginName}); err != nil {
		t.FailNow()
	}
	bounds := fields{"rules": append([]kubegraft.Rule{}, manifest.EffectiveRules()...), "capabilities": manifest.Capabilities}
	if manifest.Limits.State != "" {
		bounds["limits"] = fields{"state": manifest.Limits.State}
	}
	if _, err := h.fake.send("setManifest", bounds); err != nil {
		t.FailNow()
	}
	return h
}

// Reconcile calls a controller for a key, once.
func (h *Host) Reconcile(controller string, key kubegraft.Key) (kubegraft.Result, error) {
	h.t.Helper()
	i := slices.IndexFunc(h.manifest.Controllers, func(c kubegraft.Controller) bool { return c.Name == controller })
	if i < 0 {
		h.t.Fatalf("the manifest has no controller %q", controller)
	}
	return h.manifest.Controllers[i].Reconcile(h.PluginContext(), key)
}

// PluginContext is for calling any other function of the plugin, such as Start or a router.
func (h *Host) PluginContext() context.Context {
	return host.NewContext(h.t.Context(), caller{Host: h, isPlugin: true})
}

// Context is for the test's own requests. No rule or fault applies to them, they are not among the
// Writes, and a create keeps its status.
func (h *Host) Context() context.Context { return host.NewContext(h.t.Context(), caller{Host: h}) }

// Add creates objects, or fails the test.
func Add[T any](h *Host, resource kubegraft.Resource[T], objects ...*T) {
	h.t.Helper()
	for _, object := range objects {
		if err := resource.Create(h.Context(), object); err != nil {
			h.t.Fatal(err)
		}
	}
}

// Get returns an object, or fails the test.
func Get[T any](h *Host, resource kubegraft.Resource[T], key kubegraft.Key) *T {
	h.t.Helper()
	object, err := resource.Get(h.Context(), key)
	if err != nil {
		h.t.Fatal(err)
	}
	return object
}

// Edit changes an object as someone other than the plugin would, or fails the test.
func Edit[T any](h *Host, resource kubegraft.Resource[T], key kubegraft.Key, edit func(*T)) {
	h.t.Helper()
	object, ctx := Get(h, resource, key), h.Context()
	edit(object)
	for _, write := range []func(context.Context, *T, ...kubegraft.Option) error{resource.Patch, resource.PatchStatus} {
		if err := write(ctx, object); err != nil {
			h.t.Fatal(err)
		}
	}
}

// FailNext makes the plugin's next request with a verb on a kind fail. Both are spelled as in
// [Host.Writes], such as "get" and "Secret", or "patch" and "Widget/status".
func (h *Host) FailNext(verb, kind string, err error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.faults = append(h.faults, fault{verb, kind, err})
}

// Writes returns the writes that the plugin has made since the last call of Writes, each such as
// "apply ConfigMap team/web" or "patch Widget/status team/web".
func (h *Host) Writes() []string { return drain(h, &h.writes) }

// Events returns the Events that the plugin has recorded since the last call of Events.
func (h *Host) Events() []Event { return drain(h, &h.events) }

func drain[T any](h *Host, items *[]T) []T {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	taken := *items
	*items = nil
	return taken
}

// Value returns the last value of a gauge, or the sum of a counter's or a histogram's.
func (h *Host) Value(metric kubegraft.Metric, labelValues ...string) float64 {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.metrics[series(metric.Name, labelValues)]
}

func series(metric string, labelValues []string) string {
	return metric + "\x00" + strings.Join(labelValues, "\x00")
}

// caller is the host as the plugin or the test sees it.
type caller struct {
	*Host
	isPlugin bool
	// isWebhook narrows the plugin's rights to reading.
	isWebhook bool
}
