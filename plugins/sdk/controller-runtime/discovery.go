package controllerruntime

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// resource says how a kind is served.
type resource struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Plural     string `json:"plural"`
	Namespaced bool   `json:"namespaced"`
}

// servedEverywhere lists kinds that every supported cluster has, so that a manifest can be made without one. A kind
// that ends in `!` is cluster-scoped.
var servedEverywhere = map[string]string{
	"v1": "ConfigMap Endpoints Event LimitRange Namespace! Node! PersistentVolume! PersistentVolumeClaim Pod " +
		"ReplicationController ResourceQuota Secret Service ServiceAccount",
	"admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration! ValidatingWebhookConfiguration!",
	"apiextensions.k8s.io/v1":         "CustomResourceDefinition!",
	"apps/v1":                         "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
	"autoscaling/v2":                  "HorizontalPodAutoscaler",
	"batch/v1":                        "CronJob Job",
	"coordination.k8s.io/v1":          "Lease",
	"discovery.k8s.io/v1":             "EndpointSlice",
	"events.k8s.io/v1":                "Event",
	"networking.k8s.io/v1":            "Ingress IngressClass! NetworkPolicy",
	"policy/v1":                       "PodDisruptionBudget",
	"rbac.authorization.k8s.io/v1":    "ClusterRole! ClusterRoleBinding! Role RoleBinding",
	"scheduling.k8s.io/v1":            "PriorityClass!",
	"storage.k8s.io/v1":               "CSIDriver! CSINode! StorageClass! VolumeAttachment!",
}

var knownResources = sync.OnceValue(func() []resource {
	known := slices.Clone(plugin.project.Kinds)
	for apiVersion, kinds := range servedEverywhere {
		for _, kind := range strings.Fields(kinds) {
			kind, isClusterScoped := strings.CutSuffix(kind, "!")
			plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
			known = append(known, resource{apiVersion, kind, plural.Resource, !isClusterScoped})
		}
	}
	return known
})

// discover returns a discovery document, or nil if the cluster has none at this path.
func (o *operator) discover(path string) ([]byte, error) {
	if !o.setup.isDone {
		addOnce(&o.setup.asked, path)
		return o.answerTo(path), nil
	}
	call := o.currentCall("for discovery")
	if document, ok := call.documents.Load(path); ok {
		return document.([]byte), nil
	}
	document, err := call.Discovery(path)
	if err == nil {
		call.documents.Store(path, document)
	}
	return document, err
}

// findResource returns nil if the cluster serves no such resource in this API version.
func (o *operator) findResource(apiVersion string, isWanted func(resource) bool) (*resource, error) {
	for _, known := range knownResources() {
		if known.APIVersion == apiVersion && isWanted(known) {
			return &known, nil
		}
	}
	path := "/apis/" + apiVersion
	if apiVersion == "v1" {
		path = "/api/v1"
	}
	document, err := o.discover(path)
	if document == nil {
		return nil, err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(document, &list); err != nil {
		return nil, err
	}
	for _, it := range list.APIResources {
		if found := (resource{apiVersion, it.Kind, it.Name, it.Namespaced}); !strings.Contains(it.Name, "/") && isWanted(found) {
			return &found, nil
		}
	}
	return nil, nil
}
