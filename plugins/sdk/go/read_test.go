package kubegraft_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/kubegrafttest"
)

func TestAMissingObjectIsNotFoundAndAMissingKindIsNot(t *testing.T) {
	_, ctx := setUp(t, `{}`)
	_, err := things.Get(ctx, kubegraft.Key{Namespace: "team", Name: "b"})
	wantError(t, err, `Thing "team/b" not found`)
	if kubegraft.IgnoreNotFound(fmt.Errorf("wrapped: %w", err)) != nil || kubegraft.IgnoreNotFound(kubegraft.ErrKindNotServed) == nil {
		t.Error("IgnoreNotFound ignores the wrong error")
	}
}

func TestARefusalGoesByItsCodeUnlessItsReasonStandsApart(t *testing.T) {
	classes := []error{
		kubegraft.ErrNotFound, kubegraft.ErrKindNotServed, kubegraft.ErrConflict,
		kubegraft.ErrAlreadyExists, kubegraft.ErrForbidden, kubegraft.ErrInvalid,
	}
	for refusal, want := range map[*kubegraft.StatusError]error{
		{Code: 403, Reason: "Unknown"}:       kubegraft.ErrForbidden,
		{Code: 404, Reason: "Unknown"}:       kubegraft.ErrNotFound,
		{Code: 404, Reason: "KindNotServed"}: kubegraft.ErrKindNotServed,
		{Code: 409, Reason: "Unknown"}:       kubegraft.ErrConflict,
		{Code: 409, Reason: "AlreadyExists"}: kubegraft.ErrAlreadyExists,
		{Code: 422, Reason: "ChartNotFound"}: kubegraft.ErrInvalid,
		{Code: 0, Reason: "Unreachable"}:     nil,
	} {
		for _, class := range classes {
			if got := errors.Is(refusal, class); got != (class == want) {
				t.Errorf("errors.Is(%d %s, %v) = %t", refusal.Code, refusal.Reason, class, got)
			}
		}
	}
}

func TestAListFollowsItsPages(t *testing.T) {
	host, ctx := setUp(t, `{}`)
	for _, other := range []kubegraft.Key{{"team", "c"}, {"team", "b"}, {"other", "d"}} {
		add(t, host, other, `{}`)
	}
	for namespace, want := range map[string][]string{"team": {"a", "b", "c"}, "": {"d", "a", "b", "c"}} {
		objects, err := things.List(ctx, namespace, kubegraft.PageSize(2))
		must(t, err)
		var names []string
		for _, object := range objects {
			names = append(names, object.Name)
		}
		if !slices.Equal(names, want) {
			t.Errorf("listed %v in %q, want %v", names, namespace, want)
		}
	}
}

func TestAllGoesOnPastAnObjectThatDoesNotFitAndNeverQuotesIt(t *testing.T) {
	host, ctx := setUp(t, `{"spec": {"size": 31337.5}}`)
	add(t, host, kubegraft.Key{Namespace: "team", Name: "b"}, `{}`)
	// Writing within the loop needs no get.
	host.FailNext("get", "Thing", kubegraft.ErrForbidden)
	var problems []string
	for object, err := range things.All(ctx, "team") {
		if err != nil {
			problems = append(problems, err.Error())
			continue
		}
		object.Spec.Size = 1
		must(t, things.Patch(ctx, object))
	}
	if !slices.Equal(problems, []string{`decoding Thing "team/a": spec.size: a JSON number does not fit the type int64`}) {
		t.Errorf("got %q", problems)
	}
	wantWrites(t, host, "patch Thing team/b")
}

func TestAForgottenMetadataTagIsExplained(t *testing.T) {
	type untagged struct{ kubegraft.ObjectMeta }
	_, ctx := setUp(t, `{}`)
	_, err := kubegraft.NewResource[untagged]("example.com/v1", "Thing", "things").Get(ctx, key)
	wantError(t, err, "the tag `json:\"metadata\"`")
}

func TestACancelledContextSendsNothing(t *testing.T) {
	host, ctx := setUp(t, `{}`)
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	if err := things.DeleteKey(ctx, key); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantWrites(t, host)
}

func TestAnotherClusterHasItsOwnObjectsAndKeepsItsKubeconfigQuiet(t *testing.T) {
	host, ctx := setUp(t, `{}`)
	cluster := kubegraft.KubeconfigCluster([]byte("token: hunter2"), "")
	if _, err := things.In(cluster).Get(ctx, key); !kubegraft.IsNotFound(err) {
		t.Errorf("got %v", err)
	}
	kubegrafttest.Get(host, things, key)
	if text := fmt.Sprintf("%v %+v", cluster, things.In(cluster)); strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}
