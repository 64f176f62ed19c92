package state_test

import (
	"maps"
	"strings"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/kubegrafttest"
	"kubegraft.io/kubegraft/state"
)

func TestAnUpdateRepeatsAfterAnotherWriterGotInBetween(t *testing.T) {
	ctx := kubegrafttest.New(t, kubegraft.Manifest{}).PluginContext()
	sum, err := state.Update(ctx, "n", func(n *int) error {
		if *n++; *n == 1 {
			return state.Set(ctx, "n", 10)
		}
		return nil
	})
	if sum != 11 || err != nil {
		t.Errorf("got %d and %v", sum, err)
	}
}

func TestAZeroValueIsNotAbsentAndAnotherTypeIsAnError(t *testing.T) {
	ctx := kubegrafttest.New(t, kubegraft.Manifest{}).PluginContext()
	for _, err := range []error{state.Set(ctx, "a/1", 0), state.Set(ctx, "a/2", 2), state.Set(ctx, "b", "hunter2"), state.Delete(ctx, "a/2")} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for key, want := range map[string]bool{"a/1": true, "a/2": false} {
		if _, found, err := state.Get[int](ctx, key); found != want || err != nil {
			t.Errorf("%s: got %v and %v", key, found, err)
		}
	}
	if values, err := state.Scan[int](ctx, "a/"); !maps.Equal(values, map[string]int{"a/1": 0}) {
		t.Errorf("got %v and %v", values, err)
	}
	if _, err := state.Scan[int](ctx, ""); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
