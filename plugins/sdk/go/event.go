package kubegraft

import (
	"context"
	"encoding/json"

	"kubegraft.io/kubegraft/internal/host"
)

// Event records a Normal Event about an object, in the home cluster and in the background. The reason
// is one word in CamelCase. The manifest needs [AllowEvents].
func (r Resource[T]) Event(ctx context.Context, object *T, reason, note string) {
	host.From(ctx).Event(r.at.reference(asObject(object)), false, reason, note)
}

// Warn is like [Resource.Event], for a Warning.
func (r Resource[T]) Warn(ctx context.Context, object *T, reason, note string) {
	host.From(ctx).Event(r.at.reference(asObject(object)), true, reason, note)
}

func (t target) reference(object Object) []byte {
	meta := metaOf(object)
	meta = ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion}
	// Strings always encode.
	data, _ := json.Marshal(Metadata{APIVersion: t.kind.APIVersion, Kind: t.kind.Name, ObjectMeta: meta})
	return data
}
