// A guest for the parts of the Go SDK that the conformance scenario does not reach. A Lease names a step,
// and the step's result is logged.
package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"kubegraft.io/kubegraft"
)

type config struct {
	Namespace string   `json:"namespace" required:"true"`
	Repo      string   `json:"repo"`
	Origins   []string `json:"origins"`
	Reuse     bool     `json:"reuse"`
}

var (
	leases      = kubegraft.NewResource[kubegraft.Metadata]("coordination.k8s.io/v1", "Lease", "leases")
	configMaps  = kubegraft.NewResource[configMap]("v1", "ConfigMap", "configmaps")
	secrets     = kubegraft.NewResource[kubegraft.Unstructured]("v1", "Secret", "secrets")
	deployments = kubegraft.NewResource[deployment]("apps/v1", "Deployment", "deployments")
	edge        = configMaps.In(kubegraft.NamedCluster("edge"))
)

type configMap struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Data                 map[string]string `json:"data,omitempty"`
}

type deployment struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Spec                 struct {
		Template struct {
			Spec struct {
				Containers []struct {
					Name  string `json:"name"`
					Image string `json:"image"`
				} `json:"containers"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

func init() {
	kubegraft.Register(kubegraft.Plugin[config]{Name: "probe", Version: "0.1.0", Describe: describe})
}

func main() {}

func describe(config config, _ string) (kubegraft.Manifest, error) {
	manifest := kubegraft.Manifest{
		Controllers: []kubegraft.Controller{{
			Name:      "probe",
			For:       kubegraft.Watch{Resource: leases, Namespace: config.Namespace},
			Reconcile: config.reconcile,
			Workers:   1,
			Resync:    time.Hour,
		}},
		Rules: []kubegraft.Rule{
			configMaps.Allow("*"), secrets.Allow("*"), edge.Allow("get"),
			deployments.Allow("get", "update", "patch"), deployments.Allow("get", "update").Subresource("scale"),
		},
		Finalizers:     []kubegraft.Finalizer{configMaps.Finalizer(finalizer)},
		Capabilities:   kubegraft.Capabilities{Connect: true, Network: config.Origins},
		Limits:         kubegraft.Limits{CPUTime: time.Minute},
		ReuseInstances: config.Reuse,
	}
	if config.Repo != "" {
		manifest.Capabilities.Charts = []string{config.Repo}
	}
	return manifest, nil
}

func (c config) reconcile(ctx context.Context, key kubegraft.Key) (kubegraft.Result, error) {
	lease, err := leases.Get(ctx, key)
	if err != nil {
		return kubegraft.Result{}, kubegraft.IgnoreNotFound(err)
	}
	subject := kubegraft.Key{Namespace: key.Namespace, Name: "subject"}
	result, err := steps[lease.Annotations["step"]](ctx, subject, lease.Annotations["argument"])
	if err != nil {
		result = report{"error": err.Error()}
	}
	text, err := json.Marshal(result)
	slog.Info("probed", "result", string(text))
	return kubegraft.Result{}, err
}
