package kubegraft

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// Create creates an object, and leaves the server's reply in it. It needs "create". A status waits as in
// [Resource.Patch].
func (r Resource[T]) Create(ctx context.Context, object *T, options ...Option) error {
	return r.writeWhole(ctx, host.Kube.Create, r.at.request(KeyOf(asObject(object)), options), object)
}

// Apply creates or changes an object by server-side apply, and leaves the server's reply in it. It needs
// "create" and "patch". A field that another manager owns is a conflict, unless there is [Force].
//
// Give it a new value with only the fields that the plugin owns, and not one that was read. Every field
// that encodes as something other than null counts, so tag optional ones omitempty or omitzero.
func (r Resource[T]) Apply(ctx context.Context, object *T, options ...Option) error {
	request := r.at.request(KeyOf(asObject(object)), options)
	request.PatchType = host.ApplyPatch
	return r.writeWhole(ctx, host.Kube.Patch, request, object)
}

// Delete deletes an object. It needs "delete". One that was read is deleted by its UID, so a successor
// of the same name is a conflict. Finalizers may keep it a while.
func (r Resource[T]) Delete(ctx context.Context, object *T, options ...Option) error {
	request := r.at.request(KeyOf(asObject(object)), options)
	request.Options.Preconditions.UID = metaOf(asObject(object)).UID
	_, err := send(ctx, host.Kube.Delete, request)
	return err
}

// DeleteKey deletes whichever object has a key.
func (r Resource[T]) DeleteKey(ctx context.Context, key Key, options ...Option) error {
	_, err := send(ctx, host.Kube.Delete, r.at.request(key, options))
	return err
}

// DeleteAllOf deletes each object that a live list of a namespace finds, or of all if it is empty. It takes the
// options of a list and of a delete, and needs "list" and "delete". It deletes as [Resource.Delete] does, and
// stops at the first error other than [ErrNotFound].
func (r Resource[T]) DeleteAllOf(ctx context.Context, namespace string, options ...Option) error {
	// The host refuses an option that a verb does not take.
	forList := Option{func(o *host.Options) {
		o.Live, o.DryRun, o.GracePeriodSeconds, o.PropagationPolicy = true, false, nil, ""
	}}
	forDelete := Option{func(o *host.Options) {
		*o = host.Options{DryRun: o.DryRun, GracePeriodSeconds: o.GracePeriodSeconds, PropagationPolicy: o.PropagationPolicy}
	}}
	metadata, options := r.MetadataOnly(), slices.Clip(options)
	for object, err := range metadata.All(ctx, namespace, append(options, forList)...) {
		if err == nil {
			err = IgnoreNotFound(metadata.Delete(ctx, object, append(options, forDelete)...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RawPatch is a patch that the plugin spells out itself. Its document is JSON text in a string or a
// []byte, or any other value to encode.
type RawPatch struct {
	how      host.PatchType
	document any
}

// MergePatch is a JSON merge patch (RFC 7386).
func MergePatch(document any) RawPatch { return RawPatch{host.MergePatch, document} }

// JSONPatch is a list of operations (RFC 6902).
func JSONPatch(document any) RawPatch { return RawPatch{host.JSONPatch, document} }

// StrategicPatch is a strategic merge patch, which only built-in kinds take.
func StrategicPatch(document any) RawPatch { return RawPatch{host.StrategicPatch, document} }

// ApplyPatch is a server-side apply of exactly this document, which must have an apiVersion and a kind.
func ApplyPatch(document any) RawPatch { return RawPatch{host.ApplyPatch, document} }

// PatchKey sends a patch to whichever object has a key, and returns the result.
func (r Resource[T]) PatchKey(ctx context.Context, key Key, patch RawPatch, options ...Option) (*T, error) {
	reply, err := patch.send(ctx, r.at.request(key, options))
	if err != nil {
		return nil, err
	}
	return r.receive(ctx, reply)
}

func (p RawPatch) send(ctx context.Context, request host.Request) (reply []byte, err error) {
	request.PatchType = p.how
	switch document := p.document.(type) {
	case string:
		request.Body = []byte(document)
	case []byte:
		request.Body = document
	default:
		if request.Body, err = json.Marshal(document); err != nil {
			return nil, fmt.Errorf("encoding the patch: %w", err)
		}
	}
	return send(ctx, host.Kube.Patch, request)
}

// adopt replaces an object with the server's reply, or with that and the edits that wait, if there are any.
func (r Resource[T]) adopt(ctx context.Context, object *T, reply, withWaiting []byte) error {
	received, err := r.receive(ctx, reply)
	if err == nil && withWaiting != nil {
		received, err = decode[T](withWaiting)
	}
	if err == nil {
		*object = *received
	}
	return err
}

func (r Resource[T]) writeWhole(ctx context.Context, verb func(host.Kube, host.Request) ([]byte, error), request host.Request, object *T) error {
	reply, withWaiting, err := r.at.sendWhole(ctx, verb, request, new(T), object)
	if err != nil {
		return err
	}
	return r.adopt(ctx, object, reply, withWaiting)
}

// sendWhole sends an object. If the server ignores its status, and that differs from a blank object's, it also
// returns the reply with the status.
func (t target) sendWhole(ctx context.Context, verb func(host.Kube, host.Request) ([]byte, error), request host.Request, blank, object any) (reply, withWaiting []byte, err error) {
	body, err := jsontree.Of(object)
	if err != nil {
		return nil, nil, fmt.Errorf("encoding %s %q: %w", t.kind.Name, Key(request.Key), err)
	}
	// A type that cannot encode its zero value has no blank status.
	unset, _ := jsontree.Of(blank)
	if request.PatchType == host.ApplyPatch {
		jsontree.DropNulls(body)
		jsontree.DropNulls(unset)
		// The API server refuses an apply that has them.
		delete(jsontree.Child(body, "metadata"), "managedFields")
	}
	isWaiting := body["status"] != nil && !jsontree.Equal(unset["status"], body["status"])
	if isWaiting {
		if isWaiting, err = t.hasStatusSubresource(ctx); err != nil {
			return nil, nil, err
		}
	}
	request.Body = jsontree.Encode(t.stamp(body, Key(request.Key)))
	if reply, err = send(ctx, verb, request); err != nil || !isWaiting {
		return reply, nil, err
	}
	replied, err := jsontree.Parse(reply)
	before := jsontree.Object{"status": unset["status"]}
	after := jsontree.Object{"status": body["status"]}
	return reply, jsontree.Encode(jsontree.Graft(replied, before, after)), err
}

// stamp gives a body its kind and its key, so that structs need no fields for the former.
func (t target) stamp(body jsontree.Object, key Key) jsontree.Object {
	body["apiVersion"], body["kind"] = t.kind.APIVersion, t.kind.Name
	return named(body, key)
}

func named(body jsontree.Object, key Key) jsontree.Object {
	metadata := jsontree.Child(body, "metadata")
	for field, value := range map[string]string{"namespace": key.Namespace, "name": key.Name} {
		if value != "" {
			metadata[field] = value
		}
	}
	return body
}
