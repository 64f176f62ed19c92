package kubegraft

import (
	"context"
	"fmt"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// Subresource reaches an endpoint such as "scale", "eviction" or "token", whose bodies are of a kind of
// their own. A body must have its apiVersion and kind. Each method decodes the reply into its argument
// reply, unless that is nil.
type Subresource struct {
	parent target
	name   string
}

// Subresource returns one of the resource's subresources.
func (r Resource[T]) Subresource(name string) Subresource { return Subresource{r.at, name} }

// Get reads the subresource of an object.
func (s Subresource) Get(ctx context.Context, key Key, reply any, options ...Option) error {
	return into(reply)(s.parent.get(ctx, s.request(key, options)))
}

// Create posts a body to the subresource of an object.
func (s Subresource) Create(ctx context.Context, key Key, body, reply any, options ...Option) error {
	return into(reply)(s.send(ctx, host.Kube.Create, key, body, options))
}

// Update replaces the subresource of an object.
func (s Subresource) Update(ctx context.Context, key Key, body, reply any, options ...Option) error {
	return into(reply)(s.send(ctx, host.Kube.Update, key, body, options))
}

// Patch patches the subresource of an object.
func (s Subresource) Patch(ctx context.Context, key Key, patch RawPatch, reply any, options ...Option) error {
	return into(reply)(patch.send(ctx, s.request(key, options)))
}

func (s Subresource) request(key Key, options []Option) host.Request {
	request := s.parent.request(key, options)
	request.Options.Subresource = s.name
	return request
}

func (s Subresource) send(ctx context.Context, verb func(host.Kube, host.Request) ([]byte, error), key Key, body any, options []Option) ([]byte, error) {
	tree, err := jsontree.Of(body)
	if err != nil {
		return nil, fmt.Errorf("encoding the %s of %s %q: %w", s.name, s.parent.kind.Name, key, err)
	}
	request := s.request(key, options)
	request.Options.Parent, request.Body = s.parent.kind, jsontree.Encode(named(tree, key))
	return send(ctx, verb, request)
}

func into(reply any) func([]byte, error) error {
	return func(data []byte, err error) error {
		if err != nil || reply == nil {
			return err
		}
		return jsontree.Decode(data, reply)
	}
}
