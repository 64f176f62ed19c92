package kubegraft

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"kubegraft.io/kubegraft/internal/host"
)

// Conversion translates between the versions of one kind, whose CRD the plugin must bring.
type Conversion struct {
	hub    host.Kind
	spokes []spoke
}

// Spoke is a version that converts to and from a hub of type H.
type Spoke[H any] struct{ spoke }

type spoke struct {
	kind           host.Kind
	toHub, fromHub step
}

// step turns an object into the next version on its way, which is to.
type step func(ctx context.Context, source versioned, to host.Kind) (versioned, error)

// versioned is an object in one version.
type versioned struct {
	data, metadata []byte
}

// ConvertFunc fills in an object from the same object in another version. It may read from clusters, and
// may not write anything or use the state.
//
// to comes with the metadata, of which only edits to labels and annotations count, and needs no apiVersion
// or kind. Any other field that the function does not set is lost, so both types need all of their CRD's.
type ConvertFunc[From, To any] func(ctx context.Context, from *From, to *To) error

// NewSpoke names a version other than the hub, with the functions that convert it.
func NewSpoke[S, H any](version Resource[S], toHub ConvertFunc[S, H], fromHub ConvertFunc[H, S]) Spoke[H] {
	if toHub == nil || fromHub == nil {
		return Spoke[H]{spoke{kind: version.at.kind}}
	}
	return Spoke[H]{spoke{version.at.kind, toHub.step, fromHub.step}}
}

// Hub makes this version the one that all others convert through. Every other version of the CRD needs a spoke.
func (r Resource[T]) Hub(spokes ...Spoke[T]) Conversion {
	conversion := Conversion{hub: r.at.kind}
	for _, one := range spokes {
		conversion.spokes = append(conversion.spokes, one.spoke)
	}
	return conversion
}

// APIVersions returns the versions that it converts, such as "example.com/v2", beginning with the hub.
func (c Conversion) APIVersions() []string {
	versions := []string{c.hub.APIVersion}
	for _, spoke := range c.spokes {
		versions = append(versions, spoke.kind.APIVersion)
	}
	return versions
}

// Converts reports whether it is for this kind, and knows this version.
func (c Conversion) Converts(apiVersion, kind string) bool {
	return kind == c.hub.Name && (apiVersion == c.hub.APIVersion || c.spoke(apiVersion) != nil)
}

func (c Conversion) spoke(apiVersion string) *spoke {
	for i := range c.spokes {
		if c.spokes[i].kind.APIVersion == apiVersion {
			return &c.spokes[i]
		}
	}
	return nil
}

func (c Conversion) validate() error {
	if c.hub.Name == "" {
		return errors.New("a conversion has no hub; make it with a Resource's Hub")
	}
	versions := c.APIVersions()
	for i, spoke := range c.spokes {
		switch kind := spoke.kind; {
		case kind.Name != c.hub.Name || groupOf(kind.APIVersion) != groupOf(c.hub.APIVersion):
			return fmt.Errorf("%s of %s cannot be a spoke of %s of %s; give both the same group and kind", kind.Name, kind.APIVersion, c.hub.Name, c.hub.APIVersion)
		case slices.Contains(versions[:i+1], kind.APIVersion):
			return fmt.Errorf("the conversion of %s has %s twice", kind.Name, kind.APIVersion)
		case spoke.toHub == nil:
			return fmt.Errorf("the spoke %s of %s lacks a function; give it both", kind.APIVersion, kind.Name)
		}
	}
	return nil
}

func (c Conversion) document() any {
	versions := c.APIVersions()
	for i := range versions {
		versions[i] = path.Base(versions[i])
	}
	return map[string]any{"group": groupOf(c.hub.APIVersion), "kind": c.hub.Name, "versions": versions}
}

// Convert returns an object's JSON in another version. Tests use kubegrafttest instead.
func (m Manifest) Convert(ctx context.Context, data []byte, apiVersion string) ([]byte, error) {
	var head struct {
		host.Kind
		Metadata json.RawMessage
	}
	err := json.Unmarshal(data, &head)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(m.Conversions, func(c Conversion) bool {
		return c.Converts(head.APIVersion, head.Name) && c.Converts(apiVersion, head.Name)
	})
	if i < 0 {
		return nil, fmt.Errorf("the manifest has no conversion of %s from %s to %s", head.Name, head.APIVersion, apiVersion)
	}
	if head.APIVersion == apiVersion {
		return data, nil
	}
	if head.Metadata == nil {
		head.Metadata = []byte("{}")
	}
	conversion, object := m.Conversions[i], versioned{data, head.Metadata}
	if from := conversion.spoke(head.APIVersion); from != nil {
		object, err = from.toHub(ctx, object, conversion.hub)
	}
	if to := conversion.spoke(apiVersion); to != nil && err == nil {
		object, err = to.fromHub(ctx, object, to.kind)
	}
	if err != nil {
		var key Key
		_ = json.Unmarshal(head.Metadata, &key)
		return nil, fmt.Errorf("converting %s %q from %s to %s: %w", head.Name, key, head.APIVersion, apiVersion, err)
	}
	return object.data, nil
}

func (f ConvertFunc[From, To]) step(ctx context.Context, source versioned, kind host.Kind) (versioned, error) {
	from, fromErr := decodeNamed[From](source.data)
	to, toErr := decodeNamed[To](slices.Concat([]byte(`{"metadata":`), source.metadata, []byte("}")))
	if err := errors.Join(fromErr, toErr); err != nil {
		return versioned{}, err
	}
	before := metaOf(asObject(to))
	before.Labels, before.Annotations = maps.Clone(before.Labels), maps.Clone(before.Annotations)
	if err := f(ctx, from, to); err != nil {
		return versioned{}, err
	}
	metadata, err := relabelled(source.metadata, before, metaOf(asObject(to)))
	if err != nil {
		return versioned{}, err
	}
	data, err := json.Marshal(to)
	if err == nil {
		data, err = withFields(data, map[string]any{"apiVersion": kind.APIVersion, "kind": kind.Name, "metadata": json.RawMessage(metadata)})
	}
	return versioned{data, metadata}, err
}

// relabelled returns metadata with a function's edits to its labels and annotations, and all else as it came.
func relabelled(metadata []byte, before, after ObjectMeta) ([]byte, error) {
	// A function that assigns a whole new object has dropped the metadata, and does not mean to remove any.
	wasDropped := after.Name == "" && after.GenerateName == "" && (before.Name != "" || before.GenerateName != "")
	edits := map[string]any{}
	compare := func(field string, old, entries map[string]string) {
		if wasDropped && old != nil {
			added := entries
			entries = maps.Clone(old)
			maps.Copy(entries, added)
		}
		switch {
		case maps.Equal(old, entries):
		case len(entries) == 0:
			edits[field] = nil
		default:
			edits[field] = entries
		}
	}
	compare("labels", before.Labels, after.Labels)
	compare("annotations", before.Annotations, after.Annotations)
	if len(edits) == 0 {
		return metadata, nil
	}
	return withFields(metadata, edits)
}

// withFields sets some fields of a JSON object, or removes them for nil, and does not decode the others.
func withFields(object []byte, edits map[string]any) ([]byte, error) {
	var kept map[string]json.RawMessage
	if err := json.Unmarshal(object, &kept); err != nil {
		return nil, err
	}
	fields := maps.Clone(edits)
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	for name, value := range kept {
		if _, isEdited := edits[name]; !isEdited {
			fields[name] = value
		}
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(fields)
	return bytes.TrimSpace(text.Bytes()), err
}
