package kubegraft

import (
	"time"

	"kubegraft.io/kubegraft/internal/jsontree"
)

// NoConfig is the config of a plugin that takes none.
type NoConfig struct{}

// Duration is a length of time that a config spells as [time.ParseDuration] does, such as "1h30m".
type Duration struct{ time.Duration }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	return err
}

// withDefaults merges the two as JSON. Decoding over the defaults would write into their maps, and mix
// their lists' items with the config's.
func withDefaults[C any](defaults C, document []byte) (config C, err error) {
	base, err := jsontree.Of(defaults)
	if err != nil {
		return config, err
	}
	given, err := jsontree.Parse(document)
	if err != nil {
		return config, err
	}
	err = jsontree.Decode(jsontree.Encode(overlay(base, given)), &config)
	return config, err
}

// overlay differs from a merge patch in keeping nulls, which mean something in a chart's values.
func overlay(base, given jsontree.Object) jsontree.Object {
	for key, value := range given {
		inner, wasObject := base[key].(jsontree.Object)
		if object, isObject := value.(jsontree.Object); wasObject && isObject {
			value = overlay(inner, object)
		}
		base[key] = value
	}
	return base
}
