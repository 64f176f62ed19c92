package kubegraft

import (
	"encoding/json"
	"fmt"
	"slices"
)

// OwnerReference makes the garbage collector delete an object with its owners.
type OwnerReference struct {
	APIVersion         string `json:"apiVersion"`
	Kind               string `json:"kind"`
	Name               string `json:"name"`
	UID                string `json:"uid"`
	Controller         bool   `json:"controller,omitempty"`
	BlockOwnerDeletion bool   `json:"blockOwnerDeletion,omitempty"`
}

// SetController makes owner the controlling owner of child, in memory. It refuses a child that has
// another controller, or that is outside a namespaced owner's namespace.
func (r Resource[T]) SetController(owner *T, child Object) error {
	return r.at.own(asObject(owner), child, true)
}

// AddOwner is like [Resource.SetController] for an owner that need not be the only one.
func (r Resource[T]) AddOwner(owner *T, child Object) error {
	return r.at.own(asObject(owner), child, false)
}

// IsControlledBy reports whether this very owner controls child, and not an earlier one of its name.
func IsControlledBy(child, owner Object) bool {
	uid := metaOf(owner).UID
	return slices.ContainsFunc(metaOf(child).OwnerReferences, func(reference OwnerReference) bool {
		return reference.Controller && reference.UID == uid
	})
}

func (t target) own(owner, child Object, controls bool) error {
	meta := metaOf(owner)
	if meta.UID == "" {
		return fmt.Errorf("the owning %s has no UID; read or create it first", t.kind.Name)
	}
	// The collector looks for an owner in the child's namespace, and deletes a child that has none there.
	if meta.Namespace != "" && meta.Namespace != child.GetNamespace() {
		return fmt.Errorf("%s %s can own only objects in its namespace; link others to it by a label, and delete them under a finalizer",
			t.kind.Name, KeyOf(owner))
	}
	references := slices.Clone(metaOf(child).OwnerReferences)
	index := -1
	for i, other := range references {
		if other.Kind == t.kind.Name && other.Name == meta.Name && groupOf(other.APIVersion) == groupOf(t.kind.APIVersion) {
			index = i
		} else if controls && other.Controller {
			return fmt.Errorf("%s is already controlled by %s %s, and can have only one controller", KeyOf(child), other.Kind, other.Name)
		}
	}
	if index < 0 {
		index, references = len(references), append(references, OwnerReference{Kind: t.kind.Name, Name: meta.Name})
	}
	reference := &references[index]
	reference.APIVersion, reference.UID = t.kind.APIVersion, meta.UID
	if controls {
		reference.Controller, reference.BlockOwnerDeletion = true, true
	}
	return setOwners(child, references)
}

func setOwners(object Object, references []OwnerReference) error {
	if own, ok := object.(embedsObjectMeta); ok {
		own.objectMeta().OwnerReferences = references
		return nil
	}
	// Decoding into a struct leaves its other fields alone. The null first keeps old items out of the new.
	for _, value := range [][]OwnerReference{nil, references} {
		data, _ := json.Marshal(map[string]any{"metadata": map[string]any{"ownerReferences": value}})
		if err := json.Unmarshal(data, object); err != nil {
			return err
		}
	}
	return nil
}
