package kubegrafttest_test

import (
	"strings"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/discovery"
	"kubegraft.io/kubegraft/kubegrafttest"
)

func TestAnIndexThatChangesItsMindFailsTheTest(t *testing.T) {
	heard := &complaints{TB: t}
	host := kubegrafttest.New(heard, kubegraft.Manifest{})
	kubegrafttest.Add(host, things, thing("team", "a", nil))
	for i, values := range [][]string{{"a", "b"}, {"b", "a", "a"}, {"a"}} {
		index := kubegraft.NewFieldIndex(things, "fickle", func(*kubegraft.Unstructured) []string { return values })
		_, err := index.List(host.Context(), "", "a")
		if err != nil || strings.Contains(heard.text, "the index fickle") != (i == 2) {
			t.Errorf("after %q, got %v and heard %q", values, err, heard.text)
		}
	}
}

func TestADiscoveryDocumentThatWasNotGivenFailsTheTest(t *testing.T) {
	heard := &complaints{TB: t}
	_, err := discovery.ServerVersion(kubegrafttest.New(heard, kubegraft.Manifest{}).PluginContext())
	if err == nil || !strings.Contains(heard.text, "no discovery document at /version") {
		t.Errorf("got %v and heard %q", err, heard.text)
	}
}
