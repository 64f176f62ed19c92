// A kubegraft plugin that keeps a greeting in a ConfigMap for each Starter.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"kubegraft.io/kubegraft"
)

//go:embed crds/starters.yaml
var crds string

func init() {
	kubegraft.Register(kubegraft.Plugin[kubegraft.NoConfig]{
		Name:        "starter",
		Version:     "0.1.0",
		Description: "Keeps a greeting in a ConfigMap for each Starter.",
		CRDs:        []string{crds},
		Describe:    describe,
	})
}

// The host calls the functions in the manifest, and never main.
func main() {}

// describe says what the plugin watches and what else it may do. The host refuses the rest.
func describe(kubegraft.NoConfig, string) (kubegraft.Manifest, error) {
	return kubegraft.Manifest{
		Controllers: []kubegraft.Controller{{
			Name:      "starter",
			For:       kubegraft.Watch{Resource: objects},
			Watches:   []kubegraft.Watch{{Resource: configMaps, Map: kubegraft.ToController()}},
			Reconcile: reconcile,
		}},
		Rules: []kubegraft.Rule{
			objects.Allow("patch").Subresource("status"),
			// Some clusters demand this of whoever makes a Starter an object's controller.
			objects.Allow("update").Subresource("finalizers"),
			configMaps.Allow("create", "patch"),
		},
	}, nil
}

// reconcile runs whenever a Starter or its ConfigMap changes. An error retries it with backoff.
func reconcile(ctx context.Context, key kubegraft.Key) (kubegraft.Result, error) {
	object, err := objects.Get(ctx, key)
	if err != nil || object.IsDeleting() {
		return kubegraft.Result{}, kubegraft.IgnoreNotFound(err)
	}

	greeting := fmt.Sprintf("Hello, %s!", object.Spec.Name)
	ready := kubegraft.Condition{Type: "Ready", ObservedGeneration: object.Generation}
	if err = applyConfigMap(ctx, object, greeting); err != nil {
		ready.Status, ready.Reason, ready.Message = kubegraft.ConditionFalse, "ApplyFailed", err.Error()
	} else {
		ready.Status, ready.Reason = kubegraft.ConditionTrue, "Applied"
		object.Status.Greeting = greeting
	}
	object.Status.Conditions.Set(ready)
	return kubegraft.Result{}, errors.Join(err, objects.PatchStatus(ctx, object))
}

func applyConfigMap(ctx context.Context, owner *Starter, greeting string) error {
	existing, err := configMaps.Get(ctx, kubegraft.KeyOf(owner))
	if err == nil && !kubegraft.IsControlledBy(existing, owner) {
		err = errors.New("a ConfigMap of that name is not this Starter's; rename one")
	}
	if kubegraft.IgnoreNotFound(err) != nil {
		return err
	}
	child := &configMap{
		ObjectMeta: kubegraft.ObjectMeta{Namespace: owner.Namespace, Name: owner.Name},
		Data:       map[string]string{"greeting": greeting},
	}
	if err := objects.SetController(owner, child); err != nil {
		return err
	}
	return configMaps.Apply(ctx, child, kubegraft.Force())
}
