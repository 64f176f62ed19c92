package kubegraft

import (
	"encoding/json"
	"maps"

	"kubegraft.io/kubegraft/internal/jsontree"
)

// Unstructured is an object of a kind that has no struct, such as one that a config names.
type Unstructured struct {
	ObjectMeta
	// Fields holds everything but the metadata. Numbers that were read are [json.Number].
	Fields map[string]any
}

// MarshalJSON implements [json.Marshaler].
func (u Unstructured) MarshalJSON() ([]byte, error) {
	all := map[string]any{}
	maps.Copy(all, u.Fields)
	all["metadata"] = u.ObjectMeta
	return json.Marshal(all)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (u *Unstructured) UnmarshalJSON(data []byte) error {
	var known Metadata
	if err := jsontree.Decode(data, &known); err != nil {
		return err
	}
	fields, err := jsontree.Parse(data)
	delete(fields, "metadata")
	u.ObjectMeta, u.Fields = known.ObjectMeta, fields
	return err
}
