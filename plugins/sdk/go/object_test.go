package kubegraft_test

import (
	"testing"
	"time"

	"kubegraft.io/kubegraft"
)

func owner(namespace, name string) *thing {
	return &thing{ObjectMeta: kubegraft.ObjectMeta{Namespace: namespace, Name: name, UID: "uid-" + name}}
}

// foreign has metadata of its own types, as those of k8s.io/api do.
type foreign struct {
	kubegraft.Object `json:"-"`
	Metadata         struct {
		Name   string `json:"name"`
		Owners []struct {
			Name       string `json:"name"`
			UID        string `json:"uid"`
			Controller *bool  `json:"controller,omitempty"`
		} `json:"ownerReferences"`
	} `json:"metadata"`
}

func TestOwnersAreSetOnForeignMetadataToo(t *testing.T) {
	child := &foreign{Object: owner("", "child")}
	child.Metadata.Name = "kept"
	must(t, things.SetController(owner("", "first"), child))
	must(t, things.AddOwner(owner("", "second"), child))
	wantJSON(t, child, `{"metadata": {"name": "kept", "ownerReferences": [
		{"name": "first", "uid": "uid-first", "controller": true}, {"name": "second", "uid": "uid-second"}]}}`)
	if !kubegraft.IsControlledBy(child, owner("", "first")) || kubegraft.IsControlledBy(child, owner("", "second")) {
		t.Error("the wrong owner controls it")
	}
}

func TestAReferenceThatTheCollectorWouldMisreadIsRefused(t *testing.T) {
	child := owner("team", "child")
	wantError(t, things.AddOwner(&thing{}, child), "has no UID")
	wantError(t, things.AddOwner(owner("other", "a"), child), "only objects in its namespace")
	must(t, things.SetController(owner("team", "a"), child))
	wantError(t, things.SetController(owner("team", "b"), child), "already controlled by Thing a")
}

func TestAReferenceToAPredecessorIsRefreshed(t *testing.T) {
	parent, child := owner("team", "a"), owner("team", "child")
	must(t, things.SetController(parent, child))
	parent.UID = "successor"
	must(t, things.SetController(parent, child))
	wantJSON(t, child.OwnerReferences, `[{"apiVersion": "example.com/v1", "kind": "Thing", "name": "a", "uid": "successor",
		"controller": true, "blockOwnerDeletion": true}]`)
}

func TestAConditionsTimeMovesOnlyWithItsStatus(t *testing.T) {
	then := time.Unix(1, 0)
	conditions := kubegraft.Conditions{{Type: "Ready", Status: kubegraft.ConditionTrue, LastTransitionTime: then}}
	conditions.Set(kubegraft.Condition{Type: "Ready", Status: kubegraft.ConditionTrue, Reason: "Still"})
	if ready := conditions.Get("Ready"); ready.Reason != "Still" || !ready.LastTransitionTime.Equal(then) || !conditions.IsTrue("Ready") {
		t.Errorf("got %+v", conditions)
	}
	conditions.Set(kubegraft.Condition{Type: "Ready", Status: kubegraft.ConditionFalse})
	conditions.Set(kubegraft.Condition{Type: "Other", Status: kubegraft.ConditionUnknown})
	if len(conditions) != 2 || !conditions[0].LastTransitionTime.After(then) || conditions.IsTrue("Ready") || conditions.IsTrue("Absent") {
		t.Errorf("got %+v", conditions)
	}
}
