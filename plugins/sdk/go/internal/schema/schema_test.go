package schema

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"kubegraft.io/kubegraft/internal/jsontree"
)

func TestASchemaFollowsTheRulesOfEncodingJSON(t *testing.T) {
	type common struct {
		Name string `json:"name" required:"true" description:"Who."`
	}
	type config struct {
		common
		Mode    string `json:"mode,omitempty" enum:"a,b"`
		Port    *uint16
		Address netip.Addr                    `json:"address"`
		Nested  map[string][]struct{ X bool } `json:"nested"`
		Raw     json.RawMessage               `json:"raw"`
		Quoted  int                           `json:"quoted,string"`
		Skipped chan int                      `json:"-"`
		hidden  func()
	}
	schema, err := Of(config{Mode: "a", hidden: nil})
	if err != nil {
		t.Fatal(err)
	}
	got, _ := jsontree.Of(schema)
	want, _ := jsontree.Parse([]byte(`{"type": "object", "additionalProperties": false, "required": ["name"], "properties": {
		"name": {"type": "string", "description": "Who."},
		"mode": {"type": "string", "enum": ["a", "b"], "default": "a"},
		"Port": {"type": "integer", "minimum": 0},
		"address": {"type": "string"},
		"nested": {"type": "object", "additionalProperties": {"type": "array", "items":
			{"type": "object", "additionalProperties": false, "required": [], "properties": {"X": {"type": "boolean"}}}}},
		"raw": {},
		"quoted": {"type": "string"}
	}}`))
	if !jsontree.Equal(got, want) {
		t.Errorf("got %s", jsontree.Encode(got))
	}
}

func TestATypeThatCannotBeAConfigIsExplained(t *testing.T) {
	type node struct{ Next []node }
	for problem, config := range map[string]any{
		"must be a struct":               map[string]string{},
		"Next: schema.node holds itself": node{},
		"use kubegraft.Duration":         struct{ Period time.Duration }{},
		"Call: a func() cannot":          struct{ Call func() }{},
	} {
		if _, err := Of(config); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("got %v, want %q", err, problem)
		}
	}
}
