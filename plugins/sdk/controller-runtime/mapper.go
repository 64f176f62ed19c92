package controllerruntime

import (
	"net/http"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// mapper answers the common question without a cluster where it can. It leaves the others to a mapper of
// controller-runtime's, which it makes anew each time so that no call depends on what an earlier one has asked.
type mapper func() meta.RESTMapper

// NewRESTMapper takes the place of apiutil.NewDynamicRESTMapper, which is original.
func NewRESTMapper(
	config *rest.Config, client *http.Client, original func(*rest.Config, *http.Client) (meta.RESTMapper, error),
) (meta.RESTMapper, error) {
	if first, err := original(config, client); err != nil || !isHome(config) {
		return first, err
	}
	return mapper(func() meta.RESTMapper {
		// It has just succeeded with the same arguments.
		fresh, _ := original(config, client)
		return fresh
	}), nil
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if len(versions) != 1 || versions[0] == "" {
		return m().RESTMapping(kind, versions...)
	}
	versioned := kind.WithVersion(versions[0])
	// A mapper knows each kind's list too.
	isWanted := func(it resource) bool { return it.Kind == kind.Kind || it.Kind+"List" == kind.Kind }
	found, err := plugin.findResource(versioned.GroupVersion().String(), isWanted)
	if err != nil {
		return nil, err
	} else if found == nil {
		return m().RESTMapping(kind, versions...)
	}
	mapping := &meta.RESTMapping{Resource: versioned.GroupVersion().WithResource(found.Plural), GroupVersionKind: versioned}
	if mapping.Scope = meta.RESTScopeRoot; found.Namespaced {
		mapping.Scope = meta.RESTScopeNamespace
	}
	return mapping, nil
}

func (m mapper) RESTMappings(kind schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	return m().RESTMappings(kind, versions...)
}

func (m mapper) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return m().KindFor(resource)
}

func (m mapper) KindsFor(resource schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	return m().KindsFor(resource)
}

func (m mapper) ResourceFor(resource schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return m().ResourceFor(resource)
}

func (m mapper) ResourcesFor(resource schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	return m().ResourcesFor(resource)
}

func (m mapper) ResourceSingularizer(resource string) (string, error) {
	return m().ResourceSingularizer(resource)
}
