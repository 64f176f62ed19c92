package kubegraft

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// Patch sends what was edited since the object was read as a JSON merge patch, and nothing if nothing
// was. It needs "patch". Like every write, it leaves the server's reply in the object.
//
// Other writers' changes stand. A merge patch replaces a list whole, so an edit to one, like emptying an
// omitempty map, is a conflict if the object has changed meanwhile.
//
// If the kind has a status subresource, edits to the status stay in
// the object and wait for [Resource.PatchStatus].
func (r Resource[T]) Patch(ctx context.Context, object *T, options ...Option) error {
	return r.write(ctx, object, edit{options: options})
}

// PatchStatus is like [Resource.Patch] for the status subresource, and other edits wait. It is a conflict
// if the object has changed since it was read.
func (r Resource[T]) PatchStatus(ctx context.Context, object *T, options ...Option) error {
	return r.write(ctx, object, edit{status: true, options: options})
}

// Update replaces the object if it was edited, and keeps the fields that T lacks. It needs "update", and
// is a conflict if the object has changed since it was read. Edits to the status wait as in [Resource.Patch].
func (r Resource[T]) Update(ctx context.Context, object *T, options ...Option) error {
	return r.write(ctx, object, edit{replace: true, options: options})
}

// UpdateStatus is like [Resource.Update] for the status subresource, and other edits wait.
func (r Resource[T]) UpdateStatus(ctx context.Context, object *T, options ...Option) error {
	return r.write(ctx, object, edit{replace: true, status: true, options: options})
}

// Change is what [Resource.CreateOrUpdate] did.
type Change string

// The changes.
const (
	Unchanged Change = "unchanged"
	Created   Change = "created"
	Updated   Change = "updated"
)

// CreateOrUpdate has mutate bring an object to its desired state, and creates or updates it as needed.
// It needs "get", "create" and "update".
//
// mutate gets the stored object, or a new one with only its key. It should set just the fields that it
// cares about: overwriting what the server defaults costs a write on every pass.
func (r Resource[T]) CreateOrUpdate(ctx context.Context, key Key, mutate func(*T) error) (*T, Change, error) {
	object, err := r.Get(ctx, key)
	write, change := r.Update, Updated
	if IsNotFound(err) {
		write, change = r.Create, Created
		object, err = decode[T](jsontree.Encode(r.at.stamp(jsontree.Object{}, key)))
	}
	if err != nil {
		return nil, Unchanged, err
	}
	before := r.at.versionOf(asObject(object))
	if err := mutate(object); err != nil {
		return nil, Unchanged, err
	}
	if r.at.versionOf(asObject(object)) != before {
		return nil, Unchanged, fmt.Errorf("mutating %s %q changed its name, namespace or resourceVersion; set single fields of its metadata", r.Kind(), key)
	}
	if err := write(ctx, object); err != nil {
		return nil, Unchanged, err
	}
	if r.at.versionOf(asObject(object)) == before {
		change = Unchanged
	}
	return object, change, nil
}

// edit is one way to send what was changed in an object.
type edit struct {
	replace, status bool
	options         []Option
}

func (r Resource[T]) write(ctx context.Context, object *T, how edit) error {
	original, err := r.at.original(ctx, asObject(object))
	if err != nil {
		return err
	}
	unedited, err := decode[T](original)
	if err != nil {
		return err
	}
	stored, edited, err := graftEdits(original, unedited, object)
	if err != nil || edited == nil {
		return err
	}
	reply, withWaiting, err := r.at.sendEdit(ctx, KeyOf(asObject(object)), stored, edited, how)
	if err != nil || reply == nil {
		return err
	}
	if err := r.adopt(ctx, object, reply); err != nil || withWaiting == nil {
		return err
	}
	waiting, err := decode[T](withWaiting)
	if err == nil {
		*object = *waiting
	}
	return err
}

// graftEdits returns an object's whole JSON before and after its edits, or nothing if there are none.
func graftEdits(original []byte, unedited, object any) (stored, edited jsontree.Object, err error) {
	before, beforeErr := json.Marshal(unedited)
	after, afterErr := json.Marshal(object)
	// Most reconciles change nothing, and comparing text is far cheaper than building trees.
	if err := errors.Join(beforeErr, afterErr); err != nil || bytes.Equal(before, after) {
		return nil, nil, err
	}
	var trees [3]jsontree.Object
	for i, data := range [][]byte{original, before, after} {
		if trees[i], err = jsontree.Parse(data); err != nil {
			return nil, nil, err
		}
	}
	jsontree.MarkOmitted(unedited, trees[1])
	jsontree.MarkOmitted(object, trees[2])
	return trees[0], jsontree.Graft(trees[0], trees[1], trees[2]), nil
}

// sendEdit sends the edits to one part of an object, if there are any. If the other part has some too, it
// also returns the reply with those.
func (t target) sendEdit(ctx context.Context, key Key, stored, edited jsontree.Object, how edit) (reply, withWaiting []byte, err error) {
	request, sent := t.request(key, how.options), edited
	if how.status {
		request.Options.Subresource, sent = "status", withStatusOf(stored, edited)
	} else if !jsontree.Equal(stored["status"], edited["status"]) {
		discovery, err := t.discover(ctx)
		if err != nil {
			return nil, nil, err
		}
		if slices.Contains(discovery.Subresources, "status") {
			sent = withStatusOf(edited, stored)
		}
	}

	patch := jsontree.Diff(stored, sent)
	switch {
	case len(patch) == 0:
		return nil, nil, nil
	case how.replace && t.metadataOnly:
		return nil, nil, errors.New("updating with only metadata would erase the rest; use Patch")
	case how.replace:
		request.Body = guarded(sent, stored, true)
		reply, err = send(ctx, host.Kube.Update, request)
	default:
		// A custom resource's status endpoint ignores the UID in a patch, so only the version keeps that
		// from a successor. A list among the waiting edits needs it too: they will go against this reply.
		request.Body = guarded(patch, stored, how.status || jsontree.ReplacesCollection(jsontree.Diff(stored, edited), stored))
		reply, err = send(ctx, host.Kube.Patch, request)
	}
	if err != nil || jsontree.Equal(sent, edited) {
		return reply, nil, err
	}
	replied, err := jsontree.Parse(reply)
	return reply, jsontree.Encode(jsontree.Graft(replied, sent, edited)), err
}

func withStatusOf(object, source jsontree.Object) jsontree.Object {
	result := maps.Clone(object)
	delete(result, "status")
	if status, ok := source["status"]; ok {
		result["status"] = status
	}
	return result
}

// guarded ties a write to the object that was read and, with lock, to that version of it.
func guarded(body, read jsontree.Object, lock bool) []byte {
	known := jsontree.Child(read, "metadata")
	body = maps.Clone(body)
	metadata := maps.Clone(jsontree.Child(body, "metadata"))
	metadata["uid"] = known["uid"]
	if lock {
		metadata["resourceVersion"] = known["resourceVersion"]
	}
	body["metadata"] = metadata
	return jsontree.Encode(body)
}
