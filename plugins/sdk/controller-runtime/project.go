package controllerruntime

import "encoding/json"

// project is what the build has read from the operator's YAML.
type project struct {
	Info        json.RawMessage   `json:"info"`
	Rules       []json.RawMessage `json:"rules"`
	Webhooks    []servedAt        `json:"webhooks"`
	Conversions []servedAt        `json:"conversions"`
	// Kinds are those of its CRDs, in each served version.
	Kinds []resource `json:"kinds"`
	Notes []string   `json:"notes"`
}

// servedAt is a webhook or a conversion, and the path of its handler.
type servedAt struct {
	// Name is a webhook's, or else a kind with its group.
	Name     string          `json:"name"`
	Path     string          `json:"path"`
	Declared json.RawMessage `json:"declared"`
}

// config holds the keys that are not the host's to act on.
type config struct {
	FieldManager string   `json:"fieldManager"`
	Network      []string `json:"network"`
}
