package kubegraft

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

// AdmissionRequest is a change that the API server is about to store.
type AdmissionRequest[T any] struct {
	Operation Operation `json:"operation"`
	Namespace string    `json:"namespace,omitempty"`
	// Name is empty while the API server has yet to generate it.
	Name        string `json:"name,omitempty"`
	Subresource string `json:"subResource,omitempty"`
	// Object is what would be stored. It is nil for a [Delete].
	Object *T `json:"object"`
	// OldObject is what is stored now. It is nil for a [Create] and a [Connect].
	OldObject *T       `json:"oldObject"`
	UserInfo  UserInfo `json:"userInfo"`
	// DryRun says that nothing will be stored.
	DryRun bool `json:"dryRun"`
}

// UserInfo says who made a request.
type UserInfo struct {
	Username string              `json:"username,omitempty"`
	UID      string              `json:"uid,omitempty"`
	Groups   []string            `json:"groups,omitempty"`
	Extra    map[string][]string `json:"extra,omitempty"`
}

// AdmitFunc decides on a request. To deny it, return a [Verdict] that says why. An error means that the
// function could not decide, and the webhook's [FailurePolicy] applies.
type AdmitFunc[T any] func(ctx context.Context, request *AdmissionRequest[T]) (Verdict, error)

// Defaulter makes the handler of a mutating webhook, whose function edits the request's Object. It is not
// called for a [Delete].
//
// Only the edits reach the object: the fields that T lacks survive, and a zero is not added to an object
// that lacks the field. So use a pointer to tell an absent field from a zero, or to default one to zero.
func (r Resource[T]) Defaulter(setDefaults AdmitFunc[T]) Handler {
	if setDefaults == nil {
		return Handler{}
	}
	return Handler{r.at, host.Mutating, setDefaults.mutate}
}

// Validator makes the handler of a validating webhook, which sees the object after every defaulter.
func (r Resource[T]) Validator(validate AdmitFunc[T]) Handler {
	if validate == nil {
		return Handler{}
	}
	return Handler{r.at, host.Validating, validate.validate}
}

func decodeRequest[T any](data []byte) (*AdmissionRequest[T], error) {
	request := new(AdmissionRequest[T])
	if err := jsontree.Decode(data, request); err != nil {
		return nil, fmt.Errorf("decoding the request: %w", err)
	}
	// The object of a subresource, such as the options of an exec, may have no name.
	object := cmp.Or(request.Object, request.OldObject)
	if object != nil && request.Name != "" && request.Subresource == "" && asObject(object).GetName() == "" {
		return nil, errUntagged(*object)
	}
	return request, nil
}

func (f AdmitFunc[T]) validate(ctx context.Context, data []byte) ([]byte, error) {
	request, err := decodeRequest[T](data)
	if err != nil {
		return nil, err
	}
	verdict, err := f(ctx, request)
	if err != nil {
		return nil, err
	}
	return verdict.answer(nil)
}

func (f AdmitFunc[T]) mutate(ctx context.Context, data []byte) ([]byte, error) {
	request, err := decodeRequest[T](data)
	if err != nil {
		return nil, err
	}
	if request.Operation == Delete || request.Object == nil {
		return Verdict{}.answer(nil)
	}
	before, err := json.Marshal(request.Object)
	if err != nil {
		return nil, err
	}
	verdict, err := f(ctx, request)
	if err != nil {
		return nil, err
	}
	if !verdict.Allowed() {
		return verdict.answer(nil)
	}
	edited, err := withEdits(data, new(T), request.Object, before)
	if err != nil {
		return nil, fmt.Errorf("encoding the defaulted object: %w", err)
	}
	return verdict.answer(edited)
}

// withEdits returns the request's object with a defaulter's edits, or nil if there are none. blank is a
// new value of the object's type, and beforeText is what the object encoded to at first.
func withEdits(request []byte, blank, object any, beforeText []byte) (jsontree.Object, error) {
	afterText, err := json.Marshal(object)
	if err != nil || bytes.Equal(beforeText, afterText) {
		return nil, err
	}
	var raw struct{ Object json.RawMessage }
	if err := json.Unmarshal(request, &raw); err != nil {
		return nil, err
	}
	sent, sentErr := jsontree.Parse(raw.Object)
	before, beforeErr := jsontree.Parse(beforeText)
	after, afterErr := jsontree.Parse(afterText)
	if err := errors.Join(sentErr, beforeErr, afterErr, jsontree.Decode(raw.Object, blank)); err != nil {
		return nil, err
	}
	jsontree.MarkZeros(blank, before)
	jsontree.MarkZeros(object, after)
	if edited := jsontree.Graft(sent, before, after); !jsontree.Equal(edited, sent) {
		return edited, nil
	}
	return nil, nil
}

// answer follows wit/schemas/admission.json.
func (v Verdict) answer(object jsontree.Object) ([]byte, error) {
	return json.Marshal(struct {
		Allowed bool            `json:"allowed"`
		Object  jsontree.Object `json:"object,omitzero"`
		Verdict
	}{v.Allowed(), object, v})
}
