package kubegraft

import (
	"context"
	"fmt"
	"iter"

	"kubegraft.io/kubegraft/internal/host"
)

// Get returns an object, or fails with [ErrNotFound].
//
// Reads come from the cache when a watch covers them, and reflect the plugin's own earlier writes. If
// the kind is watched, a change to what was read reconciles the key again, and so does the arrival of
// what was missing.
func (r Resource[T]) Get(ctx context.Context, key Key, options ...Option) (*T, error) {
	data, err := r.at.get(ctx, r.at.request(key, options))
	if err != nil {
		return nil, err
	}
	return r.receive(ctx, data)
}

// List returns the objects of a namespace, or of all if it is empty. Their JSON is kept until the call ends.
func (r Resource[T]) List(ctx context.Context, namespace string, options ...Option) ([]*T, error) {
	return r.listWhere(ctx, namespace, options, func(*T) bool { return true })
}

func (r Resource[T]) listWhere(ctx context.Context, namespace string, options []Option, isWanted func(*T) bool) ([]*T, error) {
	var objects []*T
	for data, err := range r.at.list(ctx, namespace, options) {
		if err != nil {
			return nil, err
		}
		object, err := decodeNamed[T](data)
		if err != nil {
			return nil, err
		}
		if isWanted(object) {
			host.From(ctx).Originals.Keep(r.at.versionOf(asObject(object)), data)
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// All is like [Resource.List] for a list too large to hold: it keeps one page at a time. An object that
// does not fit T is an error after which the loop may go on. Writing an object after its turn in the loop
// costs a get.
func (r Resource[T]) All(ctx context.Context, namespace string, options ...Option) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for data, err := range r.at.list(ctx, namespace, options) {
			var object *T
			if err == nil {
				object, err = decodeNamed[T](data)
			}
			release := func() {}
			if err == nil {
				release = host.From(ctx).Originals.Pin(r.at.versionOf(asObject(object)), data)
			}
			more := yield(object, err)
			release()
			if !more {
				return
			}
		}
	}
}

// receive decodes an object from the cluster, and remembers what it came from.
func (r Resource[T]) receive(ctx context.Context, data []byte) (*T, error) {
	object, err := decodeNamed[T](data)
	if err == nil {
		host.From(ctx).Originals.Add(r.at.versionOf(asObject(object)), data)
	}
	return object, err
}

func decodeNamed[T any](data []byte) (*T, error) {
	object, err := decode[T](data)
	if err != nil {
		return nil, err
	}
	if asObject(object).GetName() == "" && hasName(data) {
		return nil, errUntagged(*object)
	}
	return object, nil
}

func errUntagged(object any) error {
	return fmt.Errorf("%T got no name; give its ObjectMeta the tag `json:\"metadata\"`", object)
}

// hasName is false for the reply to a review, which is never stored.
func hasName(data []byte) bool {
	object, err := decode[Metadata](data)
	return err == nil && object.Name != ""
}

func (t target) get(ctx context.Context, request host.Request) ([]byte, error) {
	request.Options.MetadataOnly = t.metadataOnly && request.Options.Subresource == ""
	data, err := send(ctx, host.Kube.Get, request)
	if err == nil && data == nil {
		err = refusal(ErrNotFound, "%s %q not found", t.kind.Name, Key(request.Key))
	}
	return data, err
}

func (t target) list(ctx context.Context, namespace string, options []Option) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		request := t.request(Key{Namespace: namespace}, options)
		request.Options.MetadataOnly = t.metadataOnly
		for {
			page, err := send(ctx, host.Kube.List, request)
			if err != nil {
				yield(nil, err)
				return
			}
			for i, data := range page.Items {
				// The collector may then have it before the next page arrives.
				page.Items[i] = nil
				if !yield(data, nil) {
					return
				}
			}
			if request.Options.Continue = page.Next; page.Next == "" {
				return
			}
		}
	}
}
