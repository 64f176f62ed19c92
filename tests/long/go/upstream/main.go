// A guest that uses the types of k8s.io/api. It gives each ConfigMap a Service, and notes its address.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"kubegraft.io/kubegraft"
)

type config struct {
	Namespace string `json:"namespace" required:"true"`
}

var (
	configMaps = kubegraft.NewResource[corev1.ConfigMap]("v1", "ConfigMap", "configmaps")
	services   = kubegraft.NewResource[corev1.Service]("v1", "Service", "services")
)

func init() {
	kubegraft.Register(kubegraft.Plugin[config]{Name: "upstream", Version: "0.1.0", Describe: describe})
}

func main() {}

func describe(config config, _ string) (kubegraft.Manifest, error) {
	watch := kubegraft.Watch{Resource: configMaps, Namespace: config.Namespace}
	return kubegraft.Manifest{
		Controllers: []kubegraft.Controller{{Name: "upstream", For: watch, Reconcile: reconcile}},
		Rules:       []kubegraft.Rule{configMaps.Allow("patch"), services.Allow("get", "create", "update")},
	}, nil
}

func reconcile(ctx context.Context, key kubegraft.Key) (kubegraft.Result, error) {
	owner, err := configMaps.Get(ctx, key)
	if err != nil {
		return kubegraft.Result{}, kubegraft.IgnoreNotFound(err)
	}
	service, _, err := services.CreateOrUpdate(ctx, key, func(service *corev1.Service) error {
		if len(service.Spec.Ports) == 0 {
			service.Spec.Ports = []corev1.ServicePort{{Port: 80}}
		}
		return configMaps.SetController(owner, service)
	})
	if err != nil {
		return kubegraft.Result{}, err
	}
	owner.Data = map[string]string{"address": service.Spec.ClusterIP}
	return kubegraft.Result{}, configMaps.Patch(ctx, owner)
}
