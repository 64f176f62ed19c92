package kubegrafttest

import (
	"encoding/json"
	"slices"
	"strings"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/charts"
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// A release is only a record here: no chart is fetched or rendered. In Writes and FailNext its kind is
// "Release", with the verbs "get", "install" and "uninstall".

func releaseRequest(cluster host.Cluster, release host.Key) host.Request {
	return host.Request{Cluster: cluster, Kind: host.Kind{Name: "Release"}, Key: release}
}

func (c caller) ChartStatus(cluster host.Cluster, release host.Key) ([]byte, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	r := releaseRequest(cluster, release)
	return c.releases[addressOf(r)], c.admit("get", r)
}

func (c caller) InstallChart(cluster host.Cluster, release host.Key, document []byte) (_ []byte, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	r := releaseRequest(cluster, release)
	var chart charts.Chart
	if err := jsontree.Decode(document, &chart); err != nil {
		return nil, err
	}
	covers := func(repo string) bool { return strings.HasPrefix(chart.Repo+"/", strings.TrimSuffix(repo, "/")+"/") }
	if c.isPlugin && !slices.ContainsFunc(c.manifest.Capabilities.Charts, covers) {
		return nil, refuse(kubegraft.ErrForbidden, r, "the manifest's Capabilities lack the repository "+chart.Repo)
	}
	if err := c.admit("install", r); err != nil {
		return nil, err
	}
	var last charts.Release
	if data := c.releases[addressOf(r)]; data != nil {
		if err := json.Unmarshal(data, &last); err != nil {
			return nil, err
		}
	}
	values, _ := chart.Values.(jsontree.Object)
	next := charts.Release{Revision: last.Revision + 1, Status: "deployed", Chart: chart.Name, Version: chart.Version, Values: values}
	c.record("install", r)
	c.releases[addressOf(r)], err = json.Marshal(next)
	return c.releases[addressOf(r)], err
}

func (c caller) UninstallChart(cluster host.Cluster, release host.Key) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	r := releaseRequest(cluster, release)
	if err := c.admit("uninstall", r); err != nil {
		return err
	}
	c.record("uninstall", r)
	delete(c.releases, addressOf(r))
	return nil
}
