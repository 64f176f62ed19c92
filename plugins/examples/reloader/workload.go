package main

import (
	"slices"

	"kubegraft.io/kubegraft"
)

var (
	deployments  = kubegraft.NewResource[workload]("apps/v1", "Deployment", "deployments")
	statefulSets = kubegraft.NewResource[workload]("apps/v1", "StatefulSet", "statefulsets")
	daemonSets   = kubegraft.NewResource[workload]("apps/v1", "DaemonSet", "daemonsets")
)

// workload is what the three kinds have in common, as far as it concerns config.
type workload struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Spec                 struct {
		Template struct {
			kubegraft.ObjectMeta `json:"metadata"`
			Spec                 podSpec `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

type podSpec struct {
	InitContainers []container `json:"initContainers"`
	Containers     []container `json:"containers"`
	Volumes        []volume    `json:"volumes"`
}

type container struct {
	Env []struct {
		ValueFrom struct {
			ConfigMap *reference `json:"configMapKeyRef"`
			Secret    *reference `json:"secretKeyRef"`
		} `json:"valueFrom"`
	} `json:"env"`
	EnvFrom []struct {
		ConfigMap *reference `json:"configMapRef"`
		Secret    *reference `json:"secretRef"`
	} `json:"envFrom"`
}

type volume struct {
	files
	Projected struct {
		Sources []files `json:"sources"`
	} `json:"projected"`
}

type files struct {
	ConfigMap *reference `json:"configMap"`
	Secret    *reference `json:"secret"`
}

// reference covers each of the ways in which a pod names a ConfigMap or a Secret.
type reference struct {
	Name string `json:"name"`
	// SecretName is a Secret volume's Name.
	SecretName string `json:"secretName"`
	Key        string `json:"key"`
	Items      []struct {
		Key string `json:"key"`
	} `json:"items"`
	Optional bool `json:"optional"`
}

// use is one thing that a pod takes from a source.
type use struct {
	source source
	// key is empty for all of the source's data.
	key string
}

func (u use) String() string {
	if u.key == "" {
		return u.source.String()
	}
	return u.source.String() + "/" + u.key
}

// uses returns what the pod takes, and for each whether it cannot start without it.
func (p podSpec) uses() map[use]bool {
	required := map[use]bool{}
	add := func(configMap, secret *reference) {
		for kind, reference := range map[string]*reference{configMaps.Kind(): configMap, secrets.Kind(): secret} {
			for _, use := range reference.uses(kind) {
				required[use] = required[use] || !reference.Optional
			}
		}
	}
	for _, container := range slices.Concat(p.InitContainers, p.Containers) {
		for _, variable := range container.Env {
			add(variable.ValueFrom.ConfigMap, variable.ValueFrom.Secret)
		}
		for _, variables := range container.EnvFrom {
			add(variables.ConfigMap, variables.Secret)
		}
	}
	for _, volume := range p.Volumes {
		for _, files := range append(volume.Projected.Sources, volume.files) {
			add(files.ConfigMap, files.Secret)
		}
	}
	return required
}

func (r *reference) uses(kind string) (uses []use) {
	if r == nil || r.Name+r.SecretName == "" {
		return nil
	}
	source := source{kind, r.Name + r.SecretName}
	if len(r.Items) == 0 {
		return []use{{source, r.Key}}
	}
	for _, item := range r.Items {
		uses = append(uses, use{source, item.Key})
	}
	return uses
}
