package main

import (
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/kubegrafttest"
)

func TestTheGreetingReachesTheConfigMapAndTheStatus(t *testing.T) {
	manifest, err := describe(kubegraft.NoConfig{}, "default")
	if err != nil {
		t.Fatal(err)
	}
	host := kubegrafttest.New(t, manifest)
	object := &Starter{ObjectMeta: kubegraft.ObjectMeta{Namespace: "default", Name: "sample"}, Spec: StarterSpec{Name: "world"}}
	kubegrafttest.Add(host, objects, object)
	key := kubegraft.KeyOf(object)

	if _, err := host.Reconcile("starter", key); err != nil {
		t.Fatal(err)
	}

	const want = "Hello, world!"
	child := kubegrafttest.Get(host, configMaps, key)
	if child.Data["greeting"] != want || !kubegraft.IsControlledBy(child, object) {
		t.Errorf("the ConfigMap is %+v, want an owned one with %q", child, want)
	}
	status := kubegrafttest.Get(host, objects, key).Status
	if status.Greeting != want || !status.Conditions.IsTrue("Ready") {
		t.Errorf("the status is %+v, want Ready with %q", status, want)
	}
}
