package kubegraft_test

import (
	"strings"
	"testing"

	"kubegraft.io/kubegraft"
)

func TestDeleteAllOfKeepsToItsSelectorsAndIgnoresOnlyWhatIsGone(t *testing.T) {
	host, ctx := setUp(t, `{"metadata": {"labels": {"kept": "yes"}}}`)
	for _, other := range []kubegraft.Key{{"team", "gone"}, {"team", "one"}, {"team", "two"}, {"other", "one"}} {
		add(t, host, other, `{}`)
	}
	options := []kubegraft.Option{kubegraft.LabelSelector("!kept"), kubegraft.PageSize(2)}
	host.FailNext("delete", "Thing", kubegraft.ErrForbidden)
	if err := things.DeleteAllOf(ctx, "team", options...); !kubegraft.IsForbidden(err) {
		t.Errorf("got %v", err)
	}
	host.FailNext("delete", "Thing", kubegraft.ErrNotFound)
	must(t, things.DeleteAllOf(ctx, "team", options...))
	wantWrites(t, host, "delete Thing team/one", "delete Thing team/two")
}

func TestDeleteAllOfListsLiveAndDeletesByUID(t *testing.T) {
	_, ctx := setUp(t, `{}`)
	spy, ctx := spyOn(ctx)
	must(t, things.DeleteAllOf(ctx, "", kubegraft.FieldSelector("metadata.name=a"), kubegraft.DryRun(), kubegraft.Propagate(kubegraft.Orphan)))
	wantJSON(t, spy.options, `[
		{"fieldSelector": "metadata.name=a", "live": true, "metadataOnly": true},
		{"dryRun": true, "propagationPolicy": "Orphan", "preconditions": {"uid": "`+get(t, ctx).UID+`"}}
	]`)
}

func TestManagedFieldsAreReadAndLeftOutOfAPatchAndAnApply(t *testing.T) {
	const entries = `[{"manager": "them", "time": "2030-01-01T00:00:00Z", "fieldsV1": {"f:spec": {}}}]`
	_, ctx := setUp(t, `{"metadata": {"managedFields": `+entries+`}}`)
	spy, ctx := spyOn(ctx)
	object := get(t, ctx)
	wantJSON(t, object.ManagedFields, entries)
	object.Spec.Size = 1
	must(t, things.Patch(ctx, object))
	must(t, things.Apply(ctx, object))
	if len(spy.bodies) != 2 || strings.Contains(strings.Join(spy.bodies, ""), "managedFields") {
		t.Errorf("sent %q", spy.bodies)
	}
}
