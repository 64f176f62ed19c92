package kubegrafttest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// Admission is what the plugin's webhooks made of a request. Its verdict has the warnings of all that
// were called, and the first denial.
type Admission[T any] struct {
	kubegraft.Verdict
	// Object is what the API server would store. It is nil after a denial, and for a delete.
	Object *T
}

// AdmitCreate is [Admit] for a new object.
func AdmitCreate[T any](h *Host, resource kubegraft.Resource[T], object *T) (Admission[T], error) {
	h.t.Helper()
	return Admit(h, resource, kubegraft.AdmissionRequest[T]{Operation: kubegraft.Create, Object: object})
}

// AdmitUpdate is [Admit] for a change from old to object.
func AdmitUpdate[T any](h *Host, resource kubegraft.Resource[T], old, object *T) (Admission[T], error) {
	h.t.Helper()
	return Admit(h, resource, kubegraft.AdmissionRequest[T]{Operation: kubegraft.Update, OldObject: old, Object: object})
}

// AdmitDelete is [Admit] for the deletion of old.
func AdmitDelete[T any](h *Host, resource kubegraft.Resource[T], old *T) (Admission[T], error) {
	h.t.Helper()
	return Admit(h, resource, kubegraft.AdmissionRequest[T]{Operation: kubegraft.Delete, OldObject: old})
}

// Admit runs a request through the webhooks that match it as an API server would: first the defaulters and
// then the validators, each in its own version. It stores nothing. The request's namespace and name default
// to the object's, and every match condition counts as true, as there is no CEL here.
//
// The error is that of a conversion, or of a webhook whose failure policy is not to ignore it.
func Admit[T any](h *Host, resource kubegraft.Resource[T], request kubegraft.AdmissionRequest[T]) (Admission[T], error) {
	h.t.Helper()
	subject := cmp.Or(request.Object, request.OldObject)
	if subject == nil {
		h.t.Fatal("the request has neither an Object nor an OldObject")
	}
	key := kubegraft.KeyOf(any(subject).(kubegraft.Object))
	r := review{Host: h, kind: kindOfResource(resource), request: rawRequest{
		Operation:   request.Operation,
		Namespace:   cmp.Or(request.Namespace, key.Namespace),
		Name:        cmp.Or(request.Name, key.Name),
		Subresource: request.Subresource,
		Object:      encode(h, resource, request.Object),
		OldObject:   encode(h, resource, request.OldObject),
		UserInfo:    request.UserInfo,
		DryRun:      request.DryRun,
	}}
	err := r.run()
	admission := Admission[T]{Verdict: r.verdict}
	if err == nil && r.verdict.Allowed() && r.request.Object != nil {
		err = jsontree.Decode(*r.request.Object, &admission.Object)
	}
	return admission, err
}

type rawRequest = kubegraft.AdmissionRequest[json.RawMessage]

// review is one request on its way through the webhooks.
type review struct {
	*Host
	kind    host.Kind
	request rawRequest
	verdict kubegraft.Verdict
	// edits counts the calls that have changed the object.
	edits int
}

// hook is a webhook with what the manifest declares of it.
type hook struct {
	host.Webhook
	admit func(context.Context, []byte) ([]byte, error)
}

func (r *review) run() error {
	defaulters := r.hooks(host.Mutating)
	// seen has the count of edits after each defaulter's first call.
	seen := map[string]int{}
	for _, isAgain := range []bool{false, true} {
		for _, hook := range defaulters {
			edits, wasCalled := seen[hook.Name]
			isDue := !isAgain || wasCalled && edits < r.edits && hook.ReinvocationPolicy == string(kubegraft.IfNeeded)
			if !isDue || !r.matches(hook.Webhook) {
				continue
			}
			if err := r.call(hook); err != nil || !r.verdict.Allowed() {
				return err
			}
			seen[hook.Name] = r.edits
		}
	}
	// An API server calls the validators at once, so one's denial does not stop another's warnings.
	for _, hook := range r.hooks(host.Validating) {
		if r.matches(hook.Webhook) {
			if err := r.call(hook); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *Host) hooks(phase string) (hooks []hook) {
	for _, webhook := range h.manifest.Webhooks {
		hook := hook{admit: webhook.Admit}
		declared, err := json.Marshal(webhook)
		h.must(err)
		h.must(json.Unmarshal(declared, &hook.Webhook))
		if hook.Type == phase {
			hooks = append(hooks, hook)
		}
	}
	return hooks
}

func (r *review) call(hook hook) (err error) {
	request, apiVersion := r.request, r.kind.APIVersion
	if version := hook.Rules[0].APIVersions[0]; version != "*" {
		apiVersion = path.Join(path.Dir(apiVersion), version)
	}
	for _, object := range []**json.RawMessage{&request.Object, &request.OldObject} {
		if *object, err = r.inVersion(*object, r.kind.APIVersion, apiVersion); err != nil {
			return err
		}
	}
	data, err := json.Marshal(request)
	r.must(err)
	if data, err = hook.admit(r.webhookContext(), data); err != nil {
		if hook.FailurePolicy != string(kubegraft.Ignore) {
			return fmt.Errorf("webhook %q: %w", hook.Name, err)
		}
		r.t.Logf("ignoring the error of webhook %q: %v", hook.Name, err)
		return nil
	}

	var answer struct {
		kubegraft.Verdict
		Object *json.RawMessage
	}
	r.must(json.Unmarshal(data, &answer))
	warnings := slices.Concat(r.verdict.Warnings, answer.Warnings)
	if r.verdict.Allowed() {
		r.verdict = answer.Verdict
	}
	r.verdict.Warnings = warnings
	if answer.Object != nil {
		r.edits++
		r.request.Object, err = r.inVersion(answer.Object, apiVersion, r.kind.APIVersion)
	}
	return err
}

func (h *Host) webhookContext() context.Context {
	return host.NewContext(h.t.Context(), caller{Host: h, isPlugin: true, isWebhook: true})
}

func (h *Host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func kindOfResource[T any](resource kubegraft.Resource[T]) host.Kind {
	return host.Kind{APIVersion: resource.APIVersion(), Name: resource.Kind(), Plural: resource.Plural()}
}

// encode returns an object as an API server would send it, or nil for nil.
func encode[T any](h *Host, resource kubegraft.Resource[T], object *T) *json.RawMessage {
	h.t.Helper()
	if object == nil {
		return nil
	}
	tree, err := jsontree.Of(object)
	h.must(err)
	tree["apiVersion"], tree["kind"] = resource.APIVersion(), resource.Kind()
	data := json.RawMessage(jsontree.Encode(tree))
	return &data
}
