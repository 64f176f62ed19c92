package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/discovery"
)

func matching(ctx context.Context, trial *trial) (report, error) {
	checked := 0
	index := kubegraft.NewFieldIndex(configMaps, "values", func(object *configMap) []string {
		checked++
		return slices.Collect(maps.Values(object.Data))
	})
	found, err := index.List(ctx, trial.Namespace, trial.Spec.Text, kubegraft.LabelSelector("trial=match"), kubegraft.PageSize(2))
	return report{"names": each(found, (*configMap).GetName), "checked": checked}, err
}

func sweep(ctx context.Context, trial *trial) (report, error) {
	options := []kubegraft.Option{kubegraft.LabelSelector("trial=sweep"), kubegraft.PageSize(2), kubegraft.GracePeriod(7 * time.Second)}
	return report{"swept": true}, configMaps.DeleteAllOf(ctx, trial.Namespace, options...)
}

func discover(ctx context.Context) (report, error) {
	version, versionErr := discovery.ServerVersion(ctx)
	groups, groupsErr := discovery.ServerGroups(ctx)
	core, coreErr := discovery.ServerResources(ctx, "v1")
	apps, appsErr := discovery.ServerResources(ctx, "apps/v1")
	_, absentErr := discovery.ServerResources(ctx, "absent.kubegraft.io/v1")
	name := func(resource discovery.Resource) string { return resource.Name }
	return report{
		"version": version.GitVersion,
		"groups":  each(groups, func(group discovery.Group) string { return group.PreferredVersion.GroupVersion }),
		"core":    each(core, name),
		"apps":    each(apps, name),
		"absent":  errors.Is(absentErr, kubegraft.ErrKindNotServed),
	}, errors.Join(versionErr, groupsErr, coreErr, appsErr)
}

func managers(ctx context.Context, trial *trial) (report, error) {
	object, err := configMaps.Get(ctx, sibling(trial, ""))
	if err != nil {
		return nil, err
	}
	names := each(object.ManagedFields, func(entry kubegraft.ManagedFieldsEntry) string { return entry.Manager })
	return report{"managers": names}, configMaps.Apply(ctx, object)
}

// each never returns nil, which would be null in a report.
func each[T any](items []T, text func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return texts
}
