// The conformance guest that ../README.md describes.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/state"
)

type config struct {
	Namespace     string `json:"namespace" required:"true"`
	Greeting      string `json:"greeting" required:"true"`
	Reuse         bool   `json:"reuse"`
	ManagedFields bool   `json:"managedFields"`
}

type trial struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Spec                 struct {
		Action string `json:"action"`
		Text   string `json:"text"`
		Number int64  `json:"number"`
	} `json:"spec"`
	Status struct {
		Phase  string `json:"phase,omitempty"`
		Result report `json:"result,omitempty"`
	} `json:"status,omitzero"`
}

type report = map[string]any

type configMap struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Data                 map[string]string `json:"data"`
}

var (
	trials     = kubegraft.NewResource[trial]("conformance.kubegraft.io/v1", "Trial", "trials")
	configMaps = kubegraft.NewResource[configMap]("v1", "ConfigMap", "configmaps")
	secrets    = kubegraft.NewResource[kubegraft.Metadata]("v1", "Secret", "secrets")

	reports = kubegraft.Metric{Name: "reports", Type: kubegraft.Counter, Help: "Reports made.", Labels: []string{"trial"}}
)

func init() {
	kubegraft.Register(kubegraft.Plugin[config]{Name: "conformance", Version: "0.1.0", Describe: describe})
}

func main() {}

func describe(config config, ownNamespace string) (kubegraft.Manifest, error) {
	if config.Greeting == "" {
		return kubegraft.Manifest{}, errors.New("greeting is empty")
	}
	namespace := config.Namespace
	return kubegraft.Manifest{
		Controllers: []kubegraft.Controller{{
			Name: "trial",
			For:  kubegraft.Watch{Resource: trials, Namespace: namespace, Filters: []kubegraft.Filter{kubegraft.GenerationChanged()}},
			Watches: []kubegraft.Watch{
				{Resource: configMaps, Namespace: namespace, Untracked: true},
				{Resource: secrets, Namespace: namespace, Map: kubegraft.Route("secrets", route)},
			},
			Reconcile: reconciler{config.Greeting, ownNamespace}.reconcile,
		}, {
			Name:      "loose",
			Watches:   []kubegraft.Watch{{Resource: secrets, Namespace: namespace, Map: kubegraft.Route("loose", routeLoosely)}},
			Reconcile: logKey,
		}},
		Rules: []kubegraft.Rule{
			trials.Allow("update", "patch").Subresource("status").InNamespace(namespace),
			configMaps.Allow("create", "update", "patch", "delete").InNamespace(namespace),
			samples.Allow("get", "create", "update", "patch").InNamespace(namespace),
			samples.Allow("update", "patch").Subresource("status").InNamespace(namespace),
			kubegraft.AllowEvents().InNamespace(namespace),
		},
		Limits:         kubegraft.Limits{CPUTime: 100 * time.Second},
		Metrics:        []kubegraft.Metric{reports},
		Start:          func(ctx context.Context) error { return state.Set(ctx, "started", config.Greeting) },
		ReuseInstances: config.Reuse,
		ManagedFields:  config.ManagedFields,
	}, nil
}

func route(_ context.Context, event kubegraft.WatchEvent[kubegraft.Metadata]) (keys []kubegraft.Key, _ error) {
	for _, secret := range []*kubegraft.Metadata{event.Old, event.New} {
		if secret != nil && secret.Labels["trial"] != "" {
			name := fmt.Sprintf("%s-%s", secret.Labels["trial"], event.Cause)
			keys = append(keys, kubegraft.Key{Namespace: secret.Namespace, Name: name})
		}
	}
	return keys, nil
}

func routeLoosely(_ context.Context, event kubegraft.WatchEvent[kubegraft.Metadata]) ([]kubegraft.Key, error) {
	if event.New == nil || event.New.Annotations["loose"] == "" {
		return nil, nil
	}
	return []kubegraft.Key{{Name: event.New.Annotations["loose"]}}, nil
}

func logKey(_ context.Context, key kubegraft.Key) (kubegraft.Result, error) {
	slog.Info("keyed", "name", key.Name)
	return kubegraft.Result{}, nil
}
