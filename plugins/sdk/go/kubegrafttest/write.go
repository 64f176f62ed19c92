package kubegrafttest

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"time"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

func (c caller) Create(r host.Request) ([]byte, error) {
	return c.write("create", r, func(old *stored, body jsontree.Object) (*stored, error) {
		if old != nil {
			return nil, refuse(kubegraft.ErrAlreadyExists, r, "it already exists")
		}
		return &stored{object: body}, nil
	})
}

func (c caller) Update(r host.Request) ([]byte, error) {
	return c.write("update", r, func(old *stored, body jsontree.Object) (*stored, error) {
		return &stored{body, old.applied}, nil
	})
}

func (c caller) Patch(r host.Request) ([]byte, error) {
	switch r.PatchType {
	case host.MergePatch:
		return c.write("patch", r, func(old *stored, patch jsontree.Object) (*stored, error) {
			return &stored{jsontree.Merge(old.object, patch), old.applied}, nil
		})
	case host.ApplyPatch:
		return c.write("apply", r, func(old *stored, body jsontree.Object) (*stored, error) {
			if old == nil {
				old = &stored{}
			}
			manager, applied := r.Options.FieldManager+"/"+r.Options.Subresource, map[string]jsontree.Object{}
			maps.Copy(applied, old.applied)
			applied[manager] = body
			withoutDropped := jsontree.Merge(old.object, jsontree.Diff(old.applied[manager], body))
			return &stored{jsontree.Merge(withoutDropped, body), applied}, nil
		})
	default:
		return nil, c.unsupported("JSON patches and strategic patches")
	}
}

func (c caller) Delete(r host.Request) ([]byte, error) {
	r.Body = jsontree.Encode(jsontree.Object{"metadata": r.Options.Preconditions})
	return c.write("delete", r, func(old *stored, _ jsontree.Object) (*stored, error) {
		return &stored{old.object, old.applied}, nil
	})
}

// write does what all verbs share. change returns the object as the verb would have it.
func (c caller) write(verb string, r host.Request, change func(old *stored, body jsontree.Object) (*stored, error)) ([]byte, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	body, err := jsontree.Parse(r.Body)
	if err != nil {
		return nil, err
	}
	if prefix, ok := lookup(body, "metadata", "generateName").(string); ok && verb == "create" && r.Key.Name == "" {
		r.Key.Name = fmt.Sprintf("%s%05d", prefix, c.versions)
	}
	needs := []string{verb}
	if verb == "apply" {
		needs = []string{"patch"}
		if r.Options.Subresource == "" && lookup(body, "metadata", "uid") == nil {
			needs = append(needs, "create")
		}
	}
	if err := c.admit(verb, r, needs...); err != nil {
		return nil, err
	}
	old := c.objects[addressOf(r)]
	if err := checkTarget(verb, r, old, body); err != nil {
		return nil, err
	}
	next, err := change(old, body)
	if err != nil {
		return nil, err
	}
	next.object = c.settle(r, old, next.object, verb == "delete")
	if !r.Options.DryRun {
		c.store(verb, r, next)
	}
	return next.encode(false), nil
}

func checkTarget(verb string, r host.Request, old *stored, body jsontree.Object) error {
	switch {
	case r.Key.Name == "":
		return refuse(kubegraft.ErrInvalid, r, "it has no name")
	case verb == "create" || old == nil && verb == "apply" && r.Options.Subresource == "":
		return nil
	case old == nil:
		return refuse(kubegraft.ErrNotFound, r, "there is no such object")
	}
	for _, guard := range []string{"uid", "resourceVersion"} {
		if given := lookup(body, "metadata", guard); given != nil && given != lookup(old.object, "metadata", guard) {
			return refuse(kubegraft.ErrConflict, r, "its "+guard+" has changed")
		}
	}
	return nil
}

// settle returns what an API server would store of an object.
func (c caller) settle(r host.Request, old *stored, wanted jsontree.Object, deleting bool) jsontree.Object {
	now := time.Now().UTC().Format(time.RFC3339)
	var before jsontree.Object
	if old != nil {
		before = old.object
	}
	// Merging copies the object and drops its nulls.
	object := jsontree.Merge(nil, wanted)
	if r.Options.Subresource == "status" {
		object = withStatus(before, object["status"])
	} else if c.hasStatus(r.Kind) && (c.isPlugin || old != nil) {
		object = withStatus(object, before["status"])
	}

	metadata := jsontree.Child(object, "metadata")
	metadata["name"] = r.Key.Name
	if old == nil {
		metadata["uid"], metadata["creationTimestamp"], metadata["generation"] = fmt.Sprint("uid-", c.versions), now, json.Number("1")
	} else {
		for _, field := range []string{"uid", "creationTimestamp", "deletionTimestamp", "generation", "resourceVersion"} {
			metadata[field] = lookup(before, "metadata", field)
		}
	}
	changed := jsontree.Diff(before, object)
	delete(changed, "metadata")
	if c.hasStatus(r.Kind) {
		delete(changed, "status")
	}
	if deleting && metadata["deletionTimestamp"] == nil {
		metadata["deletionTimestamp"], changed["deletionTimestamp"] = now, now
	}
	if old != nil && len(changed) > 0 {
		generation, _ := metadata["generation"].(json.Number).Int64()
		metadata["generation"] = json.Number(fmt.Sprint(generation + 1))
	}
	jsontree.DropNulls(metadata)
	if !jsontree.Equal(before, object) && !r.Options.DryRun {
		c.versions++
		metadata["resourceVersion"] = strconv.Itoa(c.versions)
	}
	return object
}

func withStatus(object jsontree.Object, status any) jsontree.Object {
	return jsontree.Merge(jsontree.Merge(jsontree.Merge(nil, object), jsontree.Object{"status": nil}), jsontree.Object{"status": status})
}

func (c caller) store(verb string, r host.Request, next *stored) {
	finalizers, _ := lookup(next.object, "metadata", "finalizers").([]any)
	if lookup(next.object, "metadata", "deletionTimestamp") != nil && len(finalizers) == 0 {
		delete(c.objects, addressOf(r))
	} else {
		c.objects[addressOf(r)] = next
	}
	c.record(verb, r)
}

func (c caller) record(verb string, r host.Request) {
	if c.isPlugin {
		c.writes = append(c.writes, fmt.Sprintf("%s %s %s", verb, kindOf(r), kubegraft.Key(r.Key)))
	}
}
