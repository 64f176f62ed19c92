package discovery_test

import (
	"errors"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/discovery"
	"kubegraft.io/kubegraft/kubegrafttest"
)

func TestEachQuestionReadsTheDocumentAtItsPath(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{})
	host.SetDiscovery("/version", `{"gitVersion": "v1.34.3"}`)
	host.SetDiscovery("/apis", `{"groups": [{"name": "apps", "preferredVersion": {"groupVersion": "apps/v1"}}]}`)
	host.SetDiscovery("/api/v1", `{"resources": [{"name": "pods"}]}`)
	host.SetDiscovery("/apis/a.io/v1", "")
	ctx := host.PluginContext()

	if version, err := discovery.ServerVersion(ctx); err != nil || version.GitVersion != "v1.34.3" {
		t.Errorf("got %v and %v", version, err)
	}
	groups, err := discovery.ServerGroups(ctx)
	if err != nil || len(groups) != 2 || groups[0].PreferredVersion.GroupVersion != "v1" || groups[1].PreferredVersion.GroupVersion != "apps/v1" {
		t.Errorf("got %v and %v", groups, err)
	}
	if resources, err := discovery.ServerResources(ctx, "v1"); err != nil || len(resources) != 1 || resources[0].Name != "pods" {
		t.Errorf("got %v and %v", resources, err)
	}
	if _, err := discovery.ServerResources(ctx, "a.io/v1"); !errors.Is(err, kubegraft.ErrKindNotServed) {
		t.Errorf("got %v", err)
	}
}
