package kubegraft

import (
	"context"
	"fmt"
	"strings"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// Resource reads and writes the objects of one kind in one cluster, as values of type T. It holds no
// connection, so it suits a package variable.
type Resource[T any] struct{ at target }

// AnyResource is a [Resource] of any type.
type AnyResource interface{ target() target }

// target is all of a Resource but its Go type. Code that needs no more is not generic, and is compiled once.
type target struct {
	cluster      host.Cluster
	kind         host.Kind
	metadataOnly bool
}

// NewResource names a kind in the home cluster, such as "apps/v1", "Deployment" and "deployments".
//
// T is a type from k8s.io/api, [Unstructured], or any struct that embeds [ObjectMeta] with the tag
// json:"metadata". It needs only the fields that the plugin uses: writes keep the others.
func NewResource[T any, _ interface {
	*T
	Object
}](apiVersion, kind, plural string) Resource[T] {
	return Resource[T]{target{kind: host.Kind{APIVersion: apiVersion, Name: kind, Plural: plural}}}
}

func (r Resource[T]) target() target { return r.at }

// isBuiltIn goes by the group, since a custom resource's has a dot and needs approval to end in k8s.io.
func (t target) isBuiltIn() bool {
	group := groupOf(t.kind.APIVersion)
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// Kind returns the kind's name, such as "Deployment".
func (r Resource[T]) Kind() string { return r.at.kind.Name }

// APIVersion returns the kind's group and version, such as "apps/v1".
func (r Resource[T]) APIVersion() string { return r.at.kind.APIVersion }

// Plural returns the name that rules know the kind by, such as "deployments".
func (r Resource[T]) Plural() string { return r.at.kind.Plural }

// String keeps a kubeconfig out of logs.
func (r Resource[T]) String() string { return r.at.kind.Name + " in " + Cluster(r.at.cluster).String() }

// In returns the same kind in another cluster.
func (r Resource[T]) In(cluster Cluster) Resource[T] {
	r.at.cluster = host.Cluster(cluster)
	return r
}

// MetadataOnly returns the same kind with only its metadata. A watch on that caches nothing else, and
// still wakes the keys that read whole objects, which then come from the API server.
func (r Resource[T]) MetadataOnly() Resource[Metadata] {
	r.at.metadataOnly = true
	return Resource[Metadata](r)
}

// Discovery says how a cluster serves a kind.
type Discovery struct {
	Plural       string   `json:"plural"`
	Namespaced   bool     `json:"namespaced"`
	Verbs        []string `json:"verbs"`
	Subresources []string `json:"subresources"`
}

// Discover says how the cluster serves the kind, or fails with [ErrKindNotServed].
func (r Resource[T]) Discover(ctx context.Context) (Discovery, error) { return r.at.discover(ctx) }

func (t target) discover(ctx context.Context) (discovery Discovery, err error) {
	reply, err := send(ctx, host.Kube.Discover, t.request(Key{}, nil))
	if err != nil {
		return discovery, err
	}
	if reply == nil {
		return discovery, refusal(ErrKindNotServed, "the cluster does not serve %s of %s", t.kind.Name, t.kind.APIVersion)
	}
	err = jsontree.Decode(reply, &discovery)
	return discovery, err
}

func (t target) request(key Key, options []Option) host.Request {
	request := host.Request{Cluster: t.cluster, Kind: t.kind, Key: host.Key(key)}
	for _, option := range options {
		option.apply(&request.Options)
	}
	return request
}

func send[R any](ctx context.Context, verb func(host.Kube, host.Request) (R, error), request host.Request) (reply R, err error) {
	if err := ctx.Err(); err != nil {
		return reply, err
	}
	return verb(host.From(ctx), request)
}

// decode names the object that does not fit T, since in a list nothing else would.
func decode[T any](data []byte) (*T, error) {
	object := new(T)
	if err := jsontree.Decode(data, object); err != nil {
		var named Metadata
		_ = jsontree.Decode(data, &named)
		return nil, fmt.Errorf("decoding %s %q: %w", named.Kind, KeyOf(&named), err)
	}
	return object, nil
}

// asObject cannot fail, by the constraint of NewResource.
func asObject[T any](object *T) Object { return any(object).(Object) }
