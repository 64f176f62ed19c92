package main

import "kubegraft.io/kubegraft"

// Starter is the custom resource that crds/starters.yaml defines.
type Starter struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Spec                 StarterSpec   `json:"spec"`
	Status               StarterStatus `json:"status,omitzero"`
}

// StarterSpec is what a user asks for.
type StarterSpec struct {
	Name string `json:"name"`
}

// StarterStatus is what the controller reports.
type StarterStatus struct {
	Greeting   string               `json:"greeting,omitempty"`
	Conditions kubegraft.Conditions `json:"conditions,omitempty"`
}

// configMap has only the fields that this plugin uses. The types of k8s.io/api work too.
type configMap struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Data                 map[string]string `json:"data,omitempty"`
}

var (
	objects    = kubegraft.NewResource[Starter]("example.com/v1", "Starter", "starters")
	configMaps = kubegraft.NewResource[configMap]("v1", "ConfigMap", "configmaps")
)
