package kubegraft

import (
	"context"
	"fmt"

	"kubegraft.io/kubegraft/internal/host"
)

// version names what an object was decoded from. Unlike a pointer, it also holds for a copy.
type version struct {
	target          target
	key             Key
	resourceVersion string
}

func (t target) versionOf(object Object) version {
	return version{t, KeyOf(object), object.GetResourceVersion()}
}

// remember keeps an object's JSON until the call ends or forget is called. The first JSON of a version
// stays: a dry run, and the write that removes a last finalizer, reply with the old version's number.
func (t target) remember(ctx context.Context, object Object, data []byte) (forget func()) {
	originals, version := &host.From(ctx).Originals, t.versionOf(object)
	if _, known := originals.LoadOrStore(version, data); known {
		return func() {}
	}
	return func() { originals.Delete(version) }
}

// original returns the JSON that an object was decoded from, and reads it again if this call has not kept it.
func (t target) original(ctx context.Context, object Object) ([]byte, error) {
	version := t.versionOf(object)
	if data, ok := host.From(ctx).Originals.Load(version); ok {
		return data.([]byte), nil
	}
	if version.resourceVersion == "" {
		return nil, fmt.Errorf("%s %q was not read from the cluster; get it and edit that, or use Create or Apply", t.kind.Name, version.key)
	}
	data, err := t.get(ctx, t.request(version.key, nil))
	if err != nil {
		return nil, err
	}
	current, err := decode[Metadata](data)
	if err == nil && current.ResourceVersion != version.resourceVersion {
		err = refusal(ErrConflict, "%s %q has changed since it was read", t.kind.Name, version.key)
	}
	return data, err
}
