package kubegraft

import (
	"encoding/json"
	"time"
)

// Key names one object of a kind. A cluster-scoped object has an empty namespace.
type Key struct{ Namespace, Name string }

// String returns "namespace/name", or only the name.
func (k Key) String() string {
	if k.Namespace == "" {
		return k.Name
	}
	return k.Namespace + "/" + k.Name
}

// KeyOf returns an object's key.
func KeyOf(object Object) Key { return Key{object.GetNamespace(), object.GetName()} }

// Object is a pointer to a struct that embeds [ObjectMeta], or the one of k8s.io/apimachinery.
type Object interface {
	GetNamespace() string
	GetName() string
	GetResourceVersion() string
	GetFinalizers() []string
	SetFinalizers([]string)
}

// Metadata is an object of any kind, of which only the metadata is known.
type Metadata struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	ObjectMeta `json:"metadata"`
}

// ObjectMeta is the metadata that every object has. Embed it with the tag json:"metadata".
type ObjectMeta struct {
	Name              string            `json:"name,omitempty"`
	GenerateName      string            `json:"generateName,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	Generation        int64             `json:"generation,omitempty"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time         `json:"deletionTimestamp,omitzero"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	OwnerReferences   []OwnerReference  `json:"ownerReferences,omitempty"`
	Finalizers        []string          `json:"finalizers,omitempty"`
	// ManagedFields needs [Manifest].ManagedFields.
	ManagedFields []ManagedFieldsEntry `json:"managedFields,omitempty"`
}

// ManagedFieldsEntry says which fields one manager owns.
type ManagedFieldsEntry struct {
	Manager string `json:"manager,omitempty"`
	// Operation is "Apply" or "Update".
	Operation   string          `json:"operation,omitempty"`
	APIVersion  string          `json:"apiVersion,omitempty"`
	Time        time.Time       `json:"time,omitzero"`
	FieldsType  string          `json:"fieldsType,omitempty"`
	FieldsV1    json.RawMessage `json:"fieldsV1,omitempty"`
	Subresource string          `json:"subresource,omitempty"`
}

// GetNamespace implements [Object].
func (m *ObjectMeta) GetNamespace() string { return m.Namespace }

// GetName implements [Object].
func (m *ObjectMeta) GetName() string { return m.Name }

// GetResourceVersion implements [Object].
func (m *ObjectMeta) GetResourceVersion() string { return m.ResourceVersion }

// GetFinalizers implements [Object].
func (m *ObjectMeta) GetFinalizers() []string { return m.Finalizers }

// SetFinalizers implements [Object].
func (m *ObjectMeta) SetFinalizers(finalizers []string) { m.Finalizers = finalizers }

// IsDeleting reports whether the object only waits for its finalizers.
func (m *ObjectMeta) IsDeleting() bool { return !m.DeletionTimestamp.IsZero() }

// SetLabel sets a label, also on an object that has none.
func (m *ObjectMeta) SetLabel(key, value string) { m.Labels = with(m.Labels, key, value) }

// SetAnnotation sets an annotation, also on an object that has none.
func (m *ObjectMeta) SetAnnotation(key, value string) {
	m.Annotations = with(m.Annotations, key, value)
}

func with(entries map[string]string, key, value string) map[string]string {
	if entries == nil {
		entries = map[string]string{}
	}
	entries[key] = value
	return entries
}

func (m *ObjectMeta) objectMeta() *ObjectMeta { return m }

type embedsObjectMeta interface{ objectMeta() *ObjectMeta }

// metaOf goes through JSON for apimachinery's metadata, whose UIDs and owners have types that this module
// cannot name. An object that does not encode has none here, and fails when it is written.
func metaOf(object Object) ObjectMeta {
	if own, ok := object.(embedsObjectMeta); ok {
		return *own.objectMeta()
	}
	var decoded Metadata
	if data, err := json.Marshal(object); err == nil {
		_ = json.Unmarshal(data, &decoded)
	}
	return decoded.ObjectMeta
}
