package kubegraft_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
)

func guestFor(t *testing.T, manifest kubegraft.Manifest) host.Guest {
	guest := kubegraft.GuestOf(kubegraft.Plugin[kubegraft.NoConfig]{
		Describe: func(kubegraft.NoConfig, string) (kubegraft.Manifest, error) { return manifest, nil },
	})
	if failure := guest.Configure([]byte(`{}`), "system"); failure != nil {
		t.Fatal(failure)
	}
	return guest
}

func done(context.Context, kubegraft.Key) (kubegraft.Result, error) { return kubegraft.Result{}, nil }

func TestWatchesBringTheirRightsAndTheirClusters(t *testing.T) {
	pods := kubegraft.NewResource[kubegraft.Metadata]("v1", "Pod", "pods").In(kubegraft.NamedCluster("edge"))
	document, err := guestFor(t, kubegraft.Manifest{
		Controllers: []kubegraft.Controller{{
			Name: "a", Reconcile: done, Resync: time.Minute,
			For: kubegraft.Watch{Resource: things, Map: kubegraft.ToNothing()},
			Watches: []kubegraft.Watch{{
				Resource: pods.MetadataOnly(), Namespace: "n", Untracked: true,
				Map:     kubegraft.ToLabel(kubegraft.LabelMapping{Name: "owner", Selector: "tier=web"}),
				Filters: []kubegraft.Filter{kubegraft.AnyOf(kubegraft.LabelsChanged(), kubegraft.HasAnnotation("k"))},
			}},
		}},
		Rules:      []kubegraft.Rule{things.Allow("get", "patch"), things.Allow("patch").Subresource("status").Named("x")},
		Finalizers: []kubegraft.Finalizer{things.Finalizer("example.com/f")},
		Limits:     kubegraft.Limits{Memory: "128Mi", Timeout: time.Second},
	}).Describe([]byte(`{}`), "system")
	must(t, err)
	wantJSON(t, json.RawMessage(document), `{
		"manifestVersion": 1, "start": false,
		"controllers": [{
			"name": "a", "resync": "60000ms",
			"primary": {"apiVersion": "example.com/v1", "kind": "Thing", "map": {"type": "none"}, "trackReads": true},
			"watches": [{
				"apiVersion": "v1", "kind": "Pod", "cluster": "edge", "namespace": "n", "metadataOnly": true, "trackReads": false,
				"map": {"type": "label", "nameLabel": "owner", "selector": "tier=web"},
				"filters": [{"type": "anyOf", "filters": [{"type": "labelsChanged"}, {"type": "hasAnnotation", "key": "k"}]}]
			}]
		}],
		"rules": [
			{"apiGroups": ["example.com"], "resources": ["things"], "verbs": ["get", "list", "watch", "patch"]},
			{"cluster": "edge", "namespace": "n", "apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]},
			{"apiGroups": ["example.com"], "resources": ["things/status"], "resourceNames": ["x"], "verbs": ["patch"]}
		],
		"finalizers": [{"name": "example.com/f", "apiVersion": "example.com/v1", "kind": "Thing"}],
		"capabilities": {"clusters": ["edge"]},
		"limits": {"memory": "128Mi", "timeout": "1000ms"}
	}`)
}

func TestAControllerWithoutForTakesAnyKey(t *testing.T) {
	watches := []kubegraft.Watch{{Resource: things, Map: kubegraft.ToSelf()}}
	manifest := kubegraft.Manifest{Controllers: []kubegraft.Controller{{Name: "a", Watches: watches, Reconcile: done}}, ManagedFields: true}
	document, err := guestFor(t, manifest).Describe([]byte(`{}`), "system")
	must(t, err)
	wantJSON(t, json.RawMessage(document), `{
		"manifestVersion": 1, "start": false, "managedFields": true, "capabilities": {}, "limits": {},
		"controllers": [{
			"name": "a", "anyKey": true,
			"watches": [{"apiVersion": "example.com/v1", "kind": "Thing", "map": {"type": "self"}, "trackReads": true}]
		}],
		"rules": [{"apiGroups": ["example.com"], "resources": ["things"], "verbs": ["get", "list", "watch"]}]
	}`)
}

func TestAnIncompleteControllerIsExplained(t *testing.T) {
	connected := things.In(kubegraft.KubeconfigCluster(nil, ""))
	for problem, controller := range map[string]kubegraft.Controller{
		`"a" has no Reconcile`:               {Name: "a", For: kubegraft.Watch{Resource: things}},
		`"a" has a watch without a Resource`: {Name: "a", For: kubegraft.Watch{Namespace: "n"}, Reconcile: done},
		`"a" would get no keys`:              {Name: "a", Watches: []kubegraft.Watch{{Resource: things}}, Reconcile: done},
		`"a" watches a KubeconfigCluster`:    {Name: "a", For: kubegraft.Watch{Resource: connected}, Reconcile: done},
	} {
		_, err := guestFor(t, kubegraft.Manifest{Controllers: []kubegraft.Controller{controller}}).Describe([]byte(`{}`), "")
		wantError(t, err, problem)
	}
}

func TestCallsFindTheirHandlersAndTerminalSurvivesWrapping(t *testing.T) {
	fail := func(_ context.Context, key kubegraft.Key) (kubegraft.Result, error) {
		return kubegraft.Result{}, fmt.Errorf("%s: %w", key, kubegraft.Terminal(errors.New("hopeless")))
	}
	route := kubegraft.Route("r", func(_ context.Context, event kubegraft.WatchEvent[thing]) ([]kubegraft.Key, error) {
		return []kubegraft.Key{{Namespace: string(event.Cause), Name: fmt.Sprint(event.Old.Spec.Size, event.New == nil)}}, nil
	})
	guest := guestFor(t, kubegraft.Manifest{Controllers: []kubegraft.Controller{
		{Name: "a", Reconcile: done},
		{Name: "b", Reconcile: fail, Watches: []kubegraft.Watch{{Map: route}}},
	}})
	for name, want := range map[string]host.Failure{
		"b": {Message: "team/a: hopeless", Terminal: true},
		"c": {Message: `the manifest has no controller "c"`},
	} {
		if _, failure := guest.Reconcile(t.Context(), name, host.Key(key)); failure == nil || *failure != want {
			t.Errorf("got %v, want %v", failure, want)
		}
	}
	keys, failure := guest.Route(t.Context(), "r", 3, []byte(`{"spec": {"size": 2}}`), nil)
	if failure != nil || !slices.Equal(keys, []host.Key{{Namespace: "deleted", Name: "2 true"}}) {
		t.Errorf("got %v and %v", keys, failure)
	}
}

func TestAConfigIsLaidOverDefaultsThatStayAsTheyAre(t *testing.T) {
	type config struct {
		Period kubegraft.Duration `json:"period"`
		Labels map[string]string  `json:"labels"`
		Parts  []part             `json:"parts"`
		Size   int                `json:"size"`
	}
	defaults := config{kubegraft.Duration{time.Hour}, map[string]string{"a": "1"}, []part{{"a", 1}}, 3}
	var got config
	guest := kubegraft.GuestOf(kubegraft.Plugin[config]{
		Defaults: defaults,
		Describe: func(config config, _ string) (kubegraft.Manifest, error) {
			got = config
			return kubegraft.Manifest{}, nil
		},
	})
	_, err := guest.Describe([]byte(`{"period": "90s", "labels": {"b": "2"}, "parts": [{"name": "b"}]}`), "")
	must(t, err)
	wantJSON(t, got, `{"period": "1m30s", "labels": {"a": "1", "b": "2"}, "parts": [{"name": "b", "size": 0}], "size": 3}`)
	wantJSON(t, defaults, `{"period": "1h0m0s", "labels": {"a": "1"}, "parts": [{"name": "a", "size": 1}], "size": 3}`)
	_, err = guest.Describe([]byte(`{"period": "soon"}`), "")
	wantError(t, err, `invalid duration "soon"`)
}
