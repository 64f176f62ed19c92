package controllerruntime

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"kubegraft.io/kubegraft/internal/host"
)

var patchTypes = map[types.PatchType]host.PatchType{
	types.MergePatchType:          host.MergePatch,
	types.JSONPatchType:           host.JSONPatch,
	types.StrategicMergePatchType: host.StrategicPatch,
	types.ApplyPatchType:          host.ApplyPatch,
}

// apiRequest is a request for objects, on its way from HTTP to the host.
type apiRequest struct {
	host.Request
	call   *call
	method string
	plural string
	header http.Header
	query  url.Values
}

func newAPIRequest(request *http.Request, path path, served *resource, body []byte) apiRequest {
	return apiRequest{
		Request: host.Request{
			Kind:    host.Kind{APIVersion: served.APIVersion, Name: served.Kind},
			Key:     host.Key{Namespace: path.namespace, Name: path.name},
			Body:    body,
			Options: host.Options{Subresource: path.subresource},
		},
		method: request.Method,
		plural: path.plural,
		header: request.Header,
		query:  request.URL.Query(),
	}
}

func (r apiRequest) send() ([]byte, error) {
	switch {
	case r.method == http.MethodGet && r.Key.Name == "":
		return r.list()
	case r.method == http.MethodGet:
		r.Options.Live, r.Options.MetadataOnly = true, r.wantsMetadata()
		if r.Options.Subresource == "log" {
			r.Options.Log = map[string]string{}
			for name := range r.query {
				r.Options.Log[name] = r.query.Get(name)
			}
			// client-go adds this to any request.
			delete(r.Options.Log, "timeout")
		}
		found, err := r.call.Get(r.Request)
		if found == nil && err == nil {
			return nil, r.missing()
		}
		return found, err
	case r.method == http.MethodDelete:
		return r.delete()
	case r.plural == "events" && (r.Kind.APIVersion == "v1" || r.Kind.APIVersion == "events.k8s.io/v1"):
		return r.recordEvent()
	default:
		return r.write()
	}
}

func (r apiRequest) wantsMetadata() bool {
	return strings.Contains(r.header.Get("Accept"), "as=PartialObjectMetadata")
}

func (r apiRequest) missing() error {
	resource := r.plural
	group, _, hasGroup := strings.Cut(r.Kind.APIVersion, "/")
	details := metav1.StatusDetails{Name: r.Key.Name, Kind: r.plural}
	if hasGroup {
		resource, details.Group = resource+"."+group, group
	}
	message := fmt.Sprintf("%s %q not found", resource, r.Key.Name)
	return &host.Error{Code: http.StatusNotFound, Reason: "NotFound", Message: message, Details: mustJSON(details)}
}

func (r apiRequest) selection() host.Request {
	options := host.Options{Live: true, LabelSelector: r.query.Get("labelSelector"), FieldSelector: r.query.Get("fieldSelector")}
	return host.Request{Kind: r.Kind, Key: r.Key, Options: options}
}

func (r apiRequest) list() ([]byte, error) {
	request := r.selection()
	request.Options.MetadataOnly, request.Options.Continue = r.wantsMetadata(), r.query.Get("continue")
	// No limit is 0.
	request.Options.Limit, _ = strconv.Atoi(r.query.Get("limit"))
	items := []json.RawMessage{}
	for {
		page, err := r.call.List(request)
		if err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			items = append(items, item)
		}
		if request.Options.Continue = page.Next; page.Next == "" || request.Options.Limit > 0 {
			metadata := metav1.ListMeta{Continue: page.Next}
			return json.Marshal(map[string]any{"apiVersion": r.Kind.APIVersion, "kind": r.Kind.Name + "List", "metadata": metadata, "items": items})
		}
	}
}

func (r apiRequest) write() ([]byte, error) {
	// As the API server does, so that the fields of the native program stay this one's.
	program, _, _ := strings.Cut(r.header.Get("User-Agent"), "/")
	r.Options.FieldManager = cmp.Or(r.query.Get("fieldManager"), plugin.config.FieldManager, program)
	r.Options.FieldValidation, r.Options.DryRun = r.query.Get("fieldValidation"), r.query.Has("dryRun")
	send := r.call.Create
	switch r.method {
	case http.MethodPut:
		send = r.call.Update
	case http.MethodPatch:
		var ok bool
		if r.PatchType, ok = patchTypes[types.PatchType(r.header.Get("Content-Type"))]; !ok {
			return nil, fmt.Errorf("a plugin cannot send a patch of the type %s", r.header.Get("Content-Type"))
		}
		send, r.Options.Force = r.call.Patch, r.query.Get("force") == "true"
		if r.PatchType != host.ApplyPatch {
			return send(r.Request)
		}
	}

	// The host takes from the body what HTTP has in the path.
	object, err := parseDocument(r.Body)
	if err != nil {
		return nil, err
	}
	setDefault(object.members, "apiVersion", r.Kind.APIVersion)
	setDefault(object.members, "kind", r.Kind.Name)
	setDefault(object.metadata, "namespace", r.Key.Namespace)
	setDefault(object.metadata, "name", r.Key.Name)
	if r.method != http.MethodPatch && r.Options.Subresource != "" && textOf(object.members, "kind") != r.Kind.Name {
		r.Options.Parent = r.Kind
	}
	r.Body = object.json()
	reply, err := send(r.Request)
	if r.method == http.MethodPost || !errors.Is(err, &host.Error{Code: http.StatusForbidden}) || textOf(object.metadata, "uid") != "" {
		return reply, err
	}
	// RBAC needs no `create` for an object that exists. The host wants a UID to be sure of that.
	if uid := r.uid(); uid != "" {
		setDefault(object.metadata, "uid", uid)
		r.Body = object.json()
		return send(r.Request)
	}
	return nil, err
}

// uid returns that of the stored object, if it can be read.
func (r apiRequest) uid() string {
	found, _ := r.call.Get(host.Request{Kind: r.Kind, Key: r.Key, Options: host.Options{MetadataOnly: true}})
	stored, _ := parseDocument(found)
	return textOf(stored.metadata, "uid")
}

// delete takes a collection apart, so that a dry run and a rollout's guard see each object.
func (r apiRequest) delete() ([]byte, error) {
	var options metav1.DeleteOptions
	if len(r.Body) > 0 {
		if err := json.Unmarshal(r.Body, &options); err != nil {
			return nil, err
		}
	}
	r.Options = host.Options{
		DryRun:             len(options.DryRun) > 0 || r.query.Has("dryRun"),
		GracePeriodSeconds: options.GracePeriodSeconds,
		PropagationPolicy:  string(orZero(options.PropagationPolicy)),
	}
	r.Options.PropagationPolicy = cmp.Or(r.Options.PropagationPolicy, "Unset")
	preconditions := orZero(options.Preconditions)
	r.Options.Preconditions = host.Preconditions{UID: string(orZero(preconditions.UID)), ResourceVersion: orZero(preconditions.ResourceVersion)}
	if r.Key.Name != "" {
		return r.call.Delete(r.Request)
	}

	selection := r.selection()
	selection.Options.MetadataOnly = true
	var keys []host.Key
	err := eachItem(r.call, selection, func(item []byte) (bool, error) {
		object, err := parseDocument(item)
		keys = append(keys, host.Key{Namespace: textOf(object.metadata, "namespace"), Name: textOf(object.metadata, "name")})
		return true, err
	})
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		// The API server deletes no collection across namespaces.
		if key.Namespace != r.Key.Namespace {
			return nil, &host.Error{Code: http.StatusMethodNotAllowed, Reason: "MethodNotAllowed", Message: "give a namespace"}
		}
		one := r.Request
		one.Key = key
		if _, err := r.call.Delete(one); err != nil && !errors.Is(err, &host.Error{Code: http.StatusNotFound}) {
			return nil, err
		}
	}
	return json.Marshal(metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess})
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
