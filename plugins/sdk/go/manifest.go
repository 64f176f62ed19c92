package kubegraft

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// Manifest says what a plugin watches and what it may do. The host refuses everything else.
type Manifest struct {
	Controllers []Controller
	// Webhooks default and validate objects before the API server stores them.
	Webhooks []Webhook
	// Conversions translate the versions of the plugin's own CRDs. [Resource.Hub] makes one.
	Conversions []Conversion
	// Rules are the rights that it needs besides get, list and watch on what it watches.
	Rules []Rule
	// Finalizers are those that it adds, so that an operator can find them after removing it.
	Finalizers []Finalizer
	// Metrics are those that it records.
	Metrics      []Metric
	Capabilities Capabilities
	Limits       Limits
	// Start runs alone, after the watches have synced and before this revision's first reconcile. An error
	// repeats it, and a [Terminal] one rejects the revision.
	Start func(ctx context.Context) error
	// ReuseInstances lets the host keep an instance for later calls, which then skip the start of the Go
	// runtime and of every package. Package variables may then outlive a call, and must not matter.
	ReuseInstances bool
	// ManagedFields keeps metadata.managedFields in the objects that the plugin reads, and so in the host's cache.
	ManagedFields bool
}

// Controller is one reconcile loop, with a queue of its own.
type Controller struct {
	// Name is for logs and metrics: lower-case letters, digits, "-", "_" and ".".
	Name string
	// For is the objects that its keys name. Without it, the keys are whatever its Watches map to, and need
	// not name an object.
	For Watch
	// Watches are other objects that wake it, or that it reads from the cache.
	Watches []Watch
	// Reconcile brings one object to its desired state. An error retries the key with backoff, unless it
	// is [Terminal]. A key never runs twice at once.
	Reconcile func(ctx context.Context, key Key) (Result, error)
	// Workers is how many keys it reconciles at once. Default: 4.
	Workers int
	// Resync is how often to reconcile every key although nothing changed. Default: never.
	Resync time.Duration
}

// Result says when to reconcile a key again. The zero value waits until something changes.
type Result struct {
	// Requeue runs it again with the backoff of a failure, without counting as one.
	Requeue bool
	// RequeueAfter, if positive, runs it again after that long, and overrides Requeue.
	RequeueAfter time.Duration
}

// Capabilities are requests that take effect only with the operator's grant. A [NamedCluster] that a
// watch or a rule mentions is requested by that.
type Capabilities struct {
	// Network is the origins that it sends HTTP requests to, such as "https://api.example.com".
	Network []string `json:"network,omitempty"`
	// Charts are the Helm repositories that it installs from.
	Charts []string `json:"charts,omitempty"`
	// Connect lets it use a [KubeconfigCluster].
	Connect bool `json:"connect,omitempty"`
}

// Limits replace the host's defaults, where they are set.
type Limits struct {
	// Memory is for one instance, such as "128Mi". Default: 64Mi.
	Memory string
	// State is for all keys and values of the state. Default: 16Mi.
	State string
	// CPUTime is for one call. Default: 10 s.
	CPUTime time.Duration
	// Timeout is the wall time of one call. Default: 2 min.
	Timeout time.Duration
}

// Validate reports the mistakes that the host could not explain, as they are about Go values.
func (m Manifest) Validate() error {
	for _, controller := range m.Controllers {
		if controller.Reconcile == nil {
			return fmt.Errorf("controller %q has no Reconcile function; give it one", controller.Name)
		}
		if !controller.hasFor() && !slices.ContainsFunc(controller.Watches, Watch.isMapped) {
			return fmt.Errorf("controller %q would get no keys; give it a For, or a watch with a Map", controller.Name)
		}
		for _, watch := range controller.watches() {
			if watch.Resource == nil {
				return fmt.Errorf("controller %q has a watch without a Resource; set it in For and in all Watches", controller.Name)
			}
			if watch.Resource.target().cluster.Connect {
				return fmt.Errorf("controller %q watches a KubeconfigCluster, which has no watches; use a NamedCluster", controller.Name)
			}
		}
	}
	for _, webhook := range m.Webhooks {
		if err := webhook.validate(); err != nil {
			return err
		}
	}
	for _, conversion := range m.Conversions {
		if err := conversion.validate(); err != nil {
			return err
		}
	}
	return nil
}

func (c Controller) hasFor() bool { return !reflect.ValueOf(c.For).IsZero() }

func (c Controller) watches() []Watch {
	if !c.hasFor() {
		return c.Watches
	}
	return append([]Watch{c.For}, c.Watches...)
}

func (m Manifest) watches() []Watch {
	var all []Watch
	for _, controller := range m.Controllers {
		all = append(all, controller.watches()...)
	}
	return all
}

// EffectiveRules returns the Rules and those that the watches bring. Rules that differ only in their
// verbs are joined, for the operator who reviews them.
func (m Manifest) EffectiveRules() []Rule {
	var rules []Rule
	for _, watch := range m.watches() {
		rules = join(rules, watch.Resource.target().allow("get", "list", "watch").InNamespace(watch.Namespace))
	}
	for _, rule := range m.Rules {
		rules = join(rules, rule)
	}
	return rules
}

// document follows wit/schemas/manifest.json.
func (m Manifest) document() any {
	type capabilities struct {
		Capabilities
		Clusters []string `json:"clusters,omitempty"`
	}
	type limits struct {
		Memory  string `json:"memory,omitempty"`
		State   string `json:"state,omitempty"`
		CPUTime string `json:"cpuTime,omitempty"`
		Timeout string `json:"timeout,omitempty"`
	}
	document := struct {
		ManifestVersion int          `json:"manifestVersion"`
		Controllers     []any        `json:"controllers"`
		Webhooks        []Webhook    `json:"webhooks,omitempty"`
		Conversions     []any        `json:"conversions,omitempty"`
		Rules           []Rule       `json:"rules,omitempty"`
		Finalizers      []any        `json:"finalizers,omitempty"`
		Metrics         []Metric     `json:"metrics,omitempty"`
		Capabilities    capabilities `json:"capabilities"`
		Limits          limits       `json:"limits"`
		Start           bool         `json:"start"`
		ReuseInstances  bool         `json:"reuseInstances,omitempty"`
		ManagedFields   bool         `json:"managedFields,omitempty"`
	}{
		ManifestVersion: 1,
		Controllers:     documents(m.Controllers),
		Webhooks:        m.Webhooks,
		Conversions:     documents(m.Conversions),
		Rules:           m.EffectiveRules(),
		Finalizers:      documents(m.Finalizers),
		Metrics:         m.Metrics,
		Capabilities:    capabilities{Capabilities: m.Capabilities},
		Limits:          limits{m.Limits.Memory, m.Limits.State, span(m.Limits.CPUTime), span(m.Limits.Timeout)},
		Start:           m.Start != nil,
		ReuseInstances:  m.ReuseInstances,
		ManagedFields:   m.ManagedFields,
	}
	for _, rule := range document.Rules {
		if clusters := &document.Capabilities.Clusters; rule.Cluster != "" && !slices.Contains(*clusters, rule.Cluster) {
			*clusters = append(*clusters, rule.Cluster)
		}
	}
	return document
}

func (c Controller) document() any {
	var primary any
	if c.hasFor() {
		primary = c.For.document()
	}
	return struct {
		Name    string `json:"name"`
		Primary any    `json:"primary,omitempty"`
		AnyKey  bool   `json:"anyKey,omitempty"`
		Watches []any  `json:"watches,omitempty"`
		Workers int    `json:"workers,omitempty"`
		Resync  string `json:"resync,omitempty"`
	}{c.Name, primary, primary == nil, documents(c.Watches), c.Workers, span(c.Resync)}
}

func documents[T interface{ document() any }](parts []T) []any {
	all := make([]any, len(parts))
	for i, part := range parts {
		all[i] = part.document()
	}
	return all
}

// span writes a length of time as the host reads one, or nothing for zero.
func span(duration time.Duration) string {
	if duration == 0 {
		return ""
	}
	return fmt.Sprintf("%dms", duration.Milliseconds())
}
