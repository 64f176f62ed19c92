package kubegraft

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/manager"
)

// FieldIndex lists objects by a value that the plugin computes from each. It holds no objects, so it suits a
// package variable.
type FieldIndex[T any] struct {
	resource Resource[T]
	name     string
	extract  func(*T) []string
}

// NewFieldIndex names a function from an object to its values. The host remembers them under that name. So no other
// index of the kind may have it, and extract must depend only on the object and the config.
func NewFieldIndex[T any](resource Resource[T], name string, extract func(*T) []string) FieldIndex[T] {
	// One UID has other content in another version, as metadata, or in a copy of its cluster.
	at := resource.at
	name = fmt.Sprintf("%s (%s, cluster %q, metadata only: %t)", name, at.kind.APIVersion, at.cluster.Name, at.metadataOnly)
	return FieldIndex[T]{resource, name, extract}
}

// List is like [Resource.List] for the objects that have a value. If a watch covers the list, the host leaves
// out those that an earlier one found not to have it, and that have not changed since.
func (i FieldIndex[T]) List(ctx context.Context, namespace, value string, options ...Option) ([]*T, error) {
	return i.resource.listWhere(ctx, namespace, i.lookUp(value, options), i.has(ctx, value))
}

// All is like [FieldIndex.List], in the manner of [Resource.All].
func (i FieldIndex[T]) All(ctx context.Context, namespace, value string, options ...Option) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		has := i.has(ctx, value)
		for object, err := range i.resource.All(ctx, namespace, i.lookUp(value, options)...) {
			if (err != nil || has(object)) && !yield(object, err) {
				return
			}
		}
	}
}

func (i FieldIndex[T]) lookUp(value string, options []Option) []Option {
	// Reported values reach the host in this form, and JSON would mend bad bytes in another way.
	lookup := host.IndexLookup{Name: i.name, Value: strings.ToValidUTF8(value, "\uFFFD")}
	return append(slices.Clip(options), Option{func(o *host.Options) { o.Index = lookup }})
}

// has returns a test that also tells the host what it finds.
func (i FieldIndex[T]) has(ctx context.Context, value string) func(*T) bool {
	return func(object *T) bool {
		values, meta := i.extract(object), metaOf(asObject(object))
		// The host caches nothing of a KubeconfigCluster.
		if !i.resource.at.cluster.Connect {
			manager.Lookups(ctx).Indexed(i.name, meta.UID, meta.ResourceVersion, values)
		}
		return slices.Contains(values, value)
	}
}
