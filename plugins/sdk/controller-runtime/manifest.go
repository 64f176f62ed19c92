package controllerruntime

import (
	"encoding/json"
	"maps"
	"slices"
)

type declaredController struct {
	Name    string  `json:"name"`
	Primary *watch  `json:"primary,omitempty"`
	Watches []watch `json:"watches,omitempty"`
	AnyKey  bool    `json:"anyKey"`
	Workers int     `json:"workers"`
}

// manifest follows wit/schemas/manifest.json.
func (o *operator) manifest() map[string]any {
	controllers := []declaredController{o.declare(runnablesController, nil), o.declare(informersController, nil)}
	notes := slices.Concat(o.project.Notes, o.setup.notes)
	if o.setup.isDone {
		for _, controller := range o.controllers {
			controllers = append(controllers, o.declare(controller.name, controller))
		}
	} else {
		controllers = controllers[:1]
		notes = append(notes, "its controllers depend on what the cluster has, so they are known only once it is loaded there")
	}
	manifest := map[string]any{
		"manifestVersion": 1,
		"controllers":     controllers,
		"rules":           orEmpty(o.project.Rules),
		"webhooks":        o.declared(o.project.Webhooks),
		"conversions":     o.declared(o.project.Conversions),
		"capabilities":    map[string]any{"network": orEmpty(o.config.Network)},
		"limits":          map[string]string{"memory": "256Mi", "cpuTime": "30s", "timeout": "5m"},
		"singleInstance":  true,
		"reuseInstances":  true,
		"managedFields":   true,
		"discovery":       orEmpty(o.setup.asked),
		"reads":           o.setup.reads,
		"notes":           orEmpty(notes),
	}
	if o.manager != nil && o.manager.lease != "" {
		rule := map[string][]string{
			"apiGroups": {"coordination.k8s.io"}, "resources": {"leases"}, "resourceNames": {o.manager.lease}, "verbs": {"list"},
		}
		manifest["waitsForLease"], manifest["rules"] = o.manager.lease, append(orEmpty(o.project.Rules), mustJSON(rule))
	}
	return manifest
}

func (o *operator) declare(name string, controller *controller) declaredController {
	declared := declaredController{Name: name, AnyKey: true, Workers: 1}
	var ofPrimaryKind []int
	for _, key := range slices.Sorted(maps.Keys(o.watches)) {
		watch := *o.watches[key]
		if watch.controllerName() != name || (len(watch.registrations) == 0 && o.isWatchedByOthers(&watch)) {
			continue
		}
		if len(watch.registrations) == 0 {
			watch.Map = mapping{Type: "none"}
		}
		if controller != nil && controller.primary.GroupVersion().String() == watch.APIVersion && controller.primary.Kind == watch.Kind {
			ofPrimaryKind = append(ofPrimaryKind, len(declared.Watches))
		}
		declared.Watches = append(declared.Watches, watch)
	}
	// A cache of several namespaces has a watch for each, and none of them holds every key's object.
	if len(ofPrimaryKind) == 1 {
		primary := declared.Watches[ofPrimaryKind[0]]
		declared.Primary, declared.Watches = &primary, slices.Delete(declared.Watches, ofPrimaryKind[0], ofPrimaryKind[0]+1)
	}
	return declared
}

// isWatchedByOthers reports whether a watch with handlers caches the same objects.
func (o *operator) isWatchedByOthers(own *watch) bool {
	selects := func(it watch) string {
		it.Map = mapping{}
		return string(mustJSON(it))
	}
	for _, other := range o.watches {
		if len(other.registrations) > 0 && selects(*other) == selects(*own) {
			return true
		}
	}
	return false
}

// declared leaves out what the operator has no handler for with these args and variables.
func (o *operator) declared(all []servedAt) []json.RawMessage {
	declared := []json.RawMessage{}
	for _, it := range all {
		if !o.setup.isDone || o.handlerAt(it.Path) != nil {
			declared = append(declared, it.Declared)
		}
	}
	return declared
}

func orEmpty[T any](items []T) []T { return append([]T{}, items...) }
