package kubegraft_test

import (
	"fmt"
	"testing"

	"kubegraft.io/kubegraft"
)

var byPart = kubegraft.NewFieldIndex(things, "part", func(object *thing) (names []string) {
	for _, part := range object.Spec.Parts {
		names = append(names, part.Name)
	}
	return names
})

func TestAnIndexFindsAnyOfAnObjectsValuesAndFollowsAWrite(t *testing.T) {
	host, ctx := setUp(t, `{}`)
	add(t, host, kubegraft.Key{Namespace: "team", Name: "b"}, `{"spec": {"parts": [{"name": "nut"}, {"name": "bolt"}]}}`)
	add(t, host, kubegraft.Key{Namespace: "other", Name: "c"}, `{"spec": {"parts": [{"name": "bolt"}]}}`)
	found, err := byPart.List(ctx, "team", "bolt", kubegraft.PageSize(1))
	if err != nil || len(found) != 1 || found[0].Name != "b" {
		t.Fatalf("got %v and %v", found, err)
	}

	found[0].Spec.Parts = nil
	must(t, things.Patch(ctx, found[0]))
	var names []string
	for object, err := range byPart.All(ctx, "", "bolt") {
		must(t, err)
		names = append(names, object.Name)
	}
	wantJSON(t, names, `["c"]`)
}

func TestAnIndexTellsTheHostOfWhatDoesNotMatch(t *testing.T) {
	_, ctx := setUp(t, `{"spec": {"parts": [{"name": "nut"}]}}`)
	spy, ctx := spyOn(ctx)
	_, err := byPart.List(ctx, "team", "bolt\xff\xff")
	must(t, err)
	const name = `part (example.com/v1, cluster "", metadata only: false)`
	wantJSON(t, spy.options, fmt.Sprintf(`[{"index": {"name": %q, "value": "bolt\ufffd"}}]`, name))
	object := get(t, ctx)
	if want := fmt.Sprintln(name, object.UID, object.ResourceVersion, "[nut]"); len(spy.indexed) != 1 || spy.indexed[0] != want {
		t.Errorf("reported %q, want %q", spy.indexed, want)
	}
}
