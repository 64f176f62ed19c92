package kubegrafttest

import (
	"encoding/json"
	"fmt"
	"slices"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// Convert returns an object in another version, by the plugin's conversion.
func Convert[From, To any](h *Host, from kubegraft.Resource[From], to kubegraft.Resource[To], object *From) (*To, error) {
	h.t.Helper()
	data, err := h.inVersion(encode(h, from, object), from.APIVersion(), to.APIVersion())
	if err != nil || data == nil {
		return nil, err
	}
	converted := new(To)
	return converted, jsontree.Decode(*data, converted)
}

// RoundTrip converts an object to each other version and back, and returns an error unless it comes back the
// same. Give it a [kubegraft.Unstructured] to find the fields that the plugin's own types lack.
func RoundTrip[T any](h *Host, resource kubegraft.Resource[T], object *T) error {
	h.t.Helper()
	own, original := resource.APIVersion(), encode(h, resource, object)
	i := slices.IndexFunc(h.manifest.Conversions, func(c kubegraft.Conversion) bool { return c.Converts(own, resource.Kind()) })
	if i < 0 {
		return fmt.Errorf("the manifest has no conversion of %s in %s", resource.Kind(), own)
	}
	want, err := jsontree.Parse(*original)
	h.must(err)
	for _, other := range h.manifest.Conversions[i].APIVersions() {
		data, err := h.inVersion(original, own, other)
		if err == nil {
			data, err = h.inVersion(data, other, own)
		}
		if err != nil {
			return err
		}
		got, err := jsontree.Parse(*data)
		h.must(err)
		if changes := jsontree.Diff(want, got); len(changes) > 0 {
			return fmt.Errorf("the way through %s changes %s by the merge patch %s", other, *original, jsontree.Encode(changes))
		}
	}
	return nil
}

func (h *Host) inVersion(object *json.RawMessage, from, to string) (*json.RawMessage, error) {
	if object == nil || from == to {
		return object, nil
	}
	data, err := h.manifest.Convert(h.webhookContext(), *object, to)
	return (*json.RawMessage)(&data), err
}
