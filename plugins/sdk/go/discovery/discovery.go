// Package discovery tells what the home cluster serves, as client-go's package of that name does. It needs no rule.
package discovery

import (
	"context"
	"strings"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/jsontree"
	"kubegraft.io/kubegraft/internal/manager"
)

// Version is that of an API server.
type Version struct {
	Major string `json:"major"`
	// Minor may have a suffix, as in "34+".
	Minor string `json:"minor"`
	// GitVersion is such as "v1.34.3".
	GitVersion string `json:"gitVersion"`
}

// Group is an API group. The core group has no Name.
type Group struct {
	Name             string         `json:"name"`
	Versions         []GroupVersion `json:"versions"`
	PreferredVersion GroupVersion   `json:"preferredVersion"`
}

// GroupVersion is one version of a group, such as "apps/v1" and "v1".
type GroupVersion struct {
	GroupVersion string `json:"groupVersion"`
	Version      string `json:"version"`
}

// Resource is a resource, such as "pods", or a subresource, such as "pods/status".
type Resource struct {
	Name       string   `json:"name"`
	Kind       string   `json:"kind"`
	Namespaced bool     `json:"namespaced"`
	Verbs      []string `json:"verbs"`
	ShortNames []string `json:"shortNames"`
	Categories []string `json:"categories"`
}

// ServerVersion returns the API server's version.
func ServerVersion(ctx context.Context) (Version, error) { return document[Version](ctx, "/version") }

// ServerGroups returns the API groups with their versions. The first is the core group.
func ServerGroups(ctx context.Context) ([]Group, error) {
	named, err := document[struct{ Groups []Group }](ctx, "/apis")
	if err != nil {
		return nil, err
	}
	v1 := GroupVersion{"v1", "v1"}
	return append([]Group{{Versions: []GroupVersion{v1}, PreferredVersion: v1}}, named.Groups...), nil
}

// ServerResources returns the resources and subresources of a group's version, such as "apps/v1" or "v1". It
// fails with [kubegraft.ErrKindNotServed] if the cluster does not serve that.
func ServerResources(ctx context.Context, groupVersion string) ([]Resource, error) {
	root := "/api/"
	if strings.Contains(groupVersion, "/") {
		root = "/apis/"
	}
	list, err := document[struct{ Resources []Resource }](ctx, root+groupVersion)
	return list.Resources, err
}

func document[T any](ctx context.Context, path string) (decoded T, err error) {
	data, err := manager.Lookups(ctx).Discovery(path)
	if err != nil {
		return decoded, err
	}
	if data == nil {
		notServed := *kubegraft.ErrKindNotServed
		notServed.Message = "the cluster does not serve " + path
		return decoded, &notServed
	}
	err = jsontree.Decode(data, &decoded)
	return decoded, err
}
