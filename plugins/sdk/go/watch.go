package kubegraft

import (
	"context"

	"kubegraft.io/kubegraft/internal/host"
)

// Watch keeps objects in the host's cache, and wakes keys when they change. A change always wakes the
// keys whose last reconcile read the object, so most watches need no Map.
type Watch struct {
	Resource AnyResource
	// Namespace confines the watch, and the rights that it brings. Default: all namespaces.
	Namespace string
	// LabelSelector and FieldSelector, written as for kubectl, keep other objects out of the cache.
	LabelSelector, FieldSelector string
	// Map says which other keys an event wakes. Default: the object's own in For, and none in Watches.
	Map Mapping
	// Filters must all pass for an event to wake anything. The cache is updated either way.
	Filters []Filter
	// Optional lets the plugin run while the cluster does not serve the kind.
	Optional bool
	// Untracked stops a change from waking the keys that read the object.
	Untracked bool
}

func (w Watch) isMapped() bool { return w.Map.document.Type != "" && w.Map.document.Type != "none" }

func (w Watch) document() any {
	target := w.Resource.target()
	return struct {
		host.Kind
		Cluster       string   `json:"cluster,omitempty"`
		Namespace     string   `json:"namespace,omitempty"`
		LabelSelector string   `json:"labelSelector,omitempty"`
		FieldSelector string   `json:"fieldSelector,omitempty"`
		Map           mapping  `json:"map,omitzero"`
		Filters       []Filter `json:"filters,omitempty"`
		MetadataOnly  bool     `json:"metadataOnly,omitempty"`
		Optional      bool     `json:"optional,omitempty"`
		TrackReads    bool     `json:"trackReads"`
	}{
		target.kind, target.cluster.Name, w.Namespace, w.LabelSelector, w.FieldSelector,
		w.Map.document, w.Filters, target.metadataOnly, w.Optional, !w.Untracked,
	}
}

// Mapping turns an event into keys. An update maps both the old and the new object.
type Mapping struct {
	document mapping
	route    func(ctx context.Context, cause Cause, before, after []byte) ([]Key, error)
}

type mapping struct {
	Type           string `json:"type"`
	AnyOwner       bool   `json:"anyOwner,omitempty"`
	NameLabel      string `json:"nameLabel,omitempty"`
	NamespaceLabel string `json:"namespaceLabel,omitempty"`
	Selector       string `json:"selector,omitempty"`
	Name           string `json:"name,omitempty"`
}

// ToNothing maps an event to no key. It still wakes the keys that read the object.
func ToNothing() Mapping { return Mapping{document: mapping{Type: "none"}} }

// ToSelf wakes the key with the object's own namespace and name.
func ToSelf() Mapping { return Mapping{document: mapping{Type: "self"}} }

// ToController wakes the object's controlling owner, if that is of the controller's kind.
func ToController() Mapping { return Mapping{document: mapping{Type: "owner"}} }

// ToOwners wakes each of the object's owners that is of the controller's kind.
func ToOwners() Mapping { return Mapping{document: mapping{Type: "owner", AnyOwner: true}} }

// LabelMapping has the labels that name an object's owner where an owner reference cannot: in another
// namespace or cluster. An object that lacks one of them maps to nothing.
type LabelMapping struct {
	// Name is the label that holds the key's name.
	Name string
	// Namespace is the label that holds the key's namespace. Default: the object's own namespace.
	Namespace string
	// Selector, written as for kubectl, maps only the objects whose labels match it.
	Selector string
}

// ToLabel wakes the key that the object's labels spell.
func ToLabel(labels LabelMapping) Mapping {
	return Mapping{document: mapping{
		Type: "label", NameLabel: labels.Name, NamespaceLabel: labels.Namespace, Selector: labels.Selector,
	}}
}

// Cause is why an event happened.
type Cause string

// The causes. Listed is for an object that already existed when the revision began.
const (
	Listed  Cause = "listed"
	Added   Cause = "added"
	Changed Cause = "changed"
	Deleted Cause = "deleted"
)

// causes has the order of the WIT's enum.
var causes = [...]Cause{Listed, Added, Changed, Deleted}

// WatchEvent is a change to a watched object. Old is nil unless it changed or was deleted, and New is
// nil if it was deleted.
type WatchEvent[T any] struct {
	Cause    Cause
	Old, New *T
}

// Route wakes the keys that a function returns, at the cost of a call for each event. The function may
// read from clusters, and not write to them. The name must be unique in the plugin.
func Route[T any](name string, route func(ctx context.Context, event WatchEvent[T]) ([]Key, error)) Mapping {
	return Mapping{
		document: mapping{Type: "router", Name: name},
		route: func(ctx context.Context, cause Cause, before, after []byte) (keys []Key, err error) {
			event := WatchEvent[T]{Cause: cause}
			if before != nil {
				event.Old, err = decode[T](before)
			}
			if after != nil && err == nil {
				event.New, err = decode[T](after)
			}
			if err != nil {
				return nil, err
			}
			return route(ctx, event)
		},
	}
}
