package kubegraft_test

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/manager"
	"kubegraft.io/kubegraft/kubegrafttest"
)

type part struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// thing lacks some fields of the objects in these tests.
type thing struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Spec                 struct {
		Size   int64  `json:"size,omitempty"`
		Paused bool   `json:"paused"`
		Parts  []part `json:"parts,omitempty"`
	} `json:"spec"`
	Status struct {
		Phase string `json:"phase,omitempty"`
	} `json:"status,omitzero"`
}

var (
	things      = kubegraft.NewResource[thing]("example.com/v1", "Thing", "things")
	wholeThings = kubegraft.NewResource[kubegraft.Unstructured]("example.com/v1", "Thing", "things")
	key         = kubegraft.Key{Namespace: "team", Name: "a"}
	everything  = []kubegraft.Rule{things.Allow("*"), things.Allow("*").Subresource("status")}
)

// setUp returns a host that has the thing at key with these fields, and a call's context.
func setUp(t *testing.T, fields string) (*kubegrafttest.Host, context.Context) {
	host := kubegrafttest.New(t, kubegraft.Manifest{Rules: everything})
	add(t, host, key, fields)
	return host, host.PluginContext()
}

func add(t *testing.T, host *kubegrafttest.Host, key kubegraft.Key, fields string) {
	object := new(kubegraft.Unstructured)
	must(t, json.Unmarshal([]byte(fields), object))
	object.Namespace, object.Name = key.Namespace, key.Name
	kubegrafttest.Add(host, wholeThings, object)
}

func get(t *testing.T, ctx context.Context) *thing {
	object, err := things.Get(ctx, key)
	must(t, err)
	return object
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func wantWrites(t *testing.T, host *kubegrafttest.Host, want ...string) {
	t.Helper()
	if got := host.Writes(); !slices.Equal(got, want) {
		t.Errorf("wrote %q, want %q", got, want)
	}
}

func wantStored(t *testing.T, host *kubegrafttest.Host, field, want string) {
	t.Helper()
	wantJSON(t, kubegrafttest.Get(host, wholeThings, key).Fields[field], want)
}

func wantJSON(t *testing.T, value any, want string) {
	t.Helper()
	got, err := json.Marshal(value)
	must(t, err)
	var trees [2]any
	for i, text := range []string{string(got), want} {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		must(t, decoder.Decode(&trees[i]))
	}
	if !reflect.DeepEqual(trees[0], trees[1]) {
		t.Errorf("got %s, want %s", got, want)
	}
}

// spy notes what the SDK tells the host that the test kit does not show.
type spy struct {
	host.Host
	host.Lookups
	options []host.Options
	bodies  []string
	indexed []string
}

func spyOn(ctx context.Context) (*spy, context.Context) {
	s := &spy{Host: host.From(ctx).Host, Lookups: manager.Lookups(ctx)}
	return s, host.NewContext(ctx, s)
}

func (s *spy) List(r host.Request) (host.Page, error) {
	s.options = append(s.options, r.Options)
	return s.Host.List(r)
}

func (s *spy) Delete(r host.Request) ([]byte, error) {
	s.options = append(s.options, r.Options)
	return s.Host.Delete(r)
}

func (s *spy) Patch(r host.Request) ([]byte, error) {
	s.bodies = append(s.bodies, string(r.Body))
	return s.Host.Patch(r)
}

func (s *spy) Indexed(index, uid, resourceVersion string, values []string) {
	s.indexed = append(s.indexed, fmt.Sprintln(index, uid, resourceVersion, values))
}
