package kubegrafttest_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/charts"
	"kubegraft.io/kubegraft/kubegrafttest"
)

var things = kubegraft.NewResource[kubegraft.Unstructured]("example.com/v1", "Thing", "things")

func thing(namespace, name string, labels map[string]string) *kubegraft.Unstructured {
	return &kubegraft.Unstructured{ObjectMeta: kubegraft.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}}
}

func TestThePluginMayDoOnlyWhatARuleAllows(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{Rules: []kubegraft.Rule{
		things.Allow("create").InNamespace("team"), things.Allow("patch", "delete").Named("a"),
	}})
	ctx := host.PluginContext()
	_, unlisted := things.List(ctx, "team")
	for i, test := range []struct {
		err       error
		forbidden bool
	}{
		{things.Create(ctx, thing("team", "a", nil)), false},
		{things.Create(ctx, thing("other", "a", nil)), true},
		{things.Apply(ctx, thing("other", "a", nil)), true},
		{things.In(kubegraft.NamedCluster("edge")).Create(ctx, thing("team", "a", nil)), true},
		{things.Delete(ctx, thing("team", "b", nil)), true},
		{things.Delete(ctx, thing("team", "a", nil)), false},
		{unlisted, true},
	} {
		if kubegraft.IsForbidden(test.err) != test.forbidden || !test.forbidden && test.err != nil {
			t.Errorf("request %d: got %v", i, test.err)
		}
	}
}

func TestAFaultStrikesOnce(t *testing.T) {
	host, fault := kubegrafttest.New(t, kubegraft.Manifest{Rules: []kubegraft.Rule{things.Allow("*")}}), errors.New("down")
	host.FailNext("create", "Thing", fault)
	kubegrafttest.Add(host, things, thing("team", "the-tests-own", nil))
	for _, want := range []error{fault, nil, kubegraft.ErrAlreadyExists} {
		if err := things.Create(host.PluginContext(), thing("team", "a", nil)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if writes := host.Writes(); !slices.Equal(writes, []string{"create Thing team/a"}) {
		t.Errorf("wrote %v", writes)
	}
}

func TestOnlyAChangeOutsideMetadataAndStatusIsANewGeneration(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{Rules: []kubegraft.Rule{things.Allow("patch").Subresource("status")}})
	object := thing("team", "a", nil)
	kubegrafttest.Add(host, things, object)
	for _, step := range []struct {
		field      string
		generation int64
	}{{"status", 1}, {"spec", 2}} {
		kubegrafttest.Edit(host, things, kubegraft.KeyOf(object), func(object *kubegraft.Unstructured) {
			object.SetLabel("last", step.field)
			object.Fields[step.field] = "set"
		})
		if got := kubegrafttest.Get(host, things, kubegraft.KeyOf(object)); got.Generation != step.generation || got.Fields[step.field] != "set" {
			t.Errorf("after an edit to %s: got %+v", step.field, got)
		}
	}
}

func TestListsAreNarrowed(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{})
	a, b := thing("team", "a", map[string]string{"tier": "web"}), thing("team", "b", map[string]string{"tier": "db", "x": ""})
	kubegrafttest.Add(host, things, a, thing("team", "c", nil))
	if err := things.AddOwner(a, b); err != nil {
		t.Fatal(err)
	}
	kubegrafttest.Add(host, things, b)
	for i, test := range []struct {
		option kubegraft.Option
		want   string
	}{
		{kubegraft.LabelSelector("tier=web"), "a"},
		{kubegraft.LabelSelector("tier!=web"), "bc"},
		{kubegraft.LabelSelector("tier in (web, db),!x"), "a"},
		{kubegraft.LabelSelector("tier notin (web),tier"), "b"},
		{kubegraft.FieldSelector("metadata.name!=b,spec.absent="), "ac"},
		{kubegraft.OwnedBy(a), "b"},
		{kubegraft.OwnedBy(thing("team", "new", nil)), ""},
	} {
		objects, err := things.List(host.Context(), "", test.option)
		names := ""
		for _, object := range objects {
			names += object.Name
		}
		if names != test.want || err != nil {
			t.Errorf("list %d: got %q and %v, want %q", i, names, err, test.want)
		}
	}
	if _, err := things.List(host.Context(), "", kubegraft.LabelSelector("tier in (")); err == nil {
		t.Error("a broken selector was accepted")
	}
}

func TestAReleaseCountsItsRevisions(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{Capabilities: kubegraft.Capabilities{Charts: []string{"oci://r/charts"}}})
	ctx, key, releases := host.PluginContext(), kubegraft.Key{Namespace: "team", Name: "db"}, charts.Releases{}
	if _, err := releases.Install(ctx, key, charts.Chart{Repo: "oci://r/charts-2"}); !kubegraft.IsForbidden(err) {
		t.Errorf("got %v", err)
	}
	for revision := 1; revision <= 2; revision++ {
		if release, err := releases.Install(ctx, key, charts.Chart{Repo: "oci://r/charts"}); release.Revision != revision {
			t.Errorf("got %+v and %v", release, err)
		}
	}
	uninstalled := releases.Uninstall(ctx, key)
	if _, err := releases.Status(ctx, key); uninstalled != nil || !kubegraft.IsNotFound(err) {
		t.Errorf("got %v and %v", uninstalled, err)
	}
}

// complaints collects what would fail a test.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Error(args ...any)                 { c.text += fmt.Sprintln(args...) }
func (c *complaints) Errorf(format string, args ...any) { c.Error(fmt.Sprintf(format, args...)) }

func TestWhatAPluginCouldNotNoticeFailsTheTest(t *testing.T) {
	heard := &complaints{TB: t}
	host := kubegrafttest.New(heard, kubegraft.Manifest{})
	ctx, object := host.PluginContext(), thing("team", "a", nil)
	things.Event(ctx, object, "Made", "")
	kubegraft.Metric{Name: "made"}.Record(ctx, 1)
	_, _ = things.PatchKey(ctx, kubegraft.KeyOf(object), kubegraft.JSONPatch(`[]`))
	for _, want := range []string{"add kubegraft.AllowEvents()", "lacks the metric made", "does not simulate JSON patches"} {
		if !strings.Contains(heard.text, want) {
			t.Errorf("%q is not in %q", want, heard.text)
		}
	}
}
