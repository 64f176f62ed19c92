package controllerruntime

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"kubegraft.io/kubegraft/internal/host"
)

const conversionPath = "/convert"

func (o *operator) handlerAt(path string) http.Handler {
	for _, server := range o.manager.servers {
		if mux := server.WebhookMux(); mux != nil {
			if handler, pattern := mux.Handler(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: path}}); pattern != "" {
				return handler
			}
		}
	}
	return nil
}

// registeredPaths reads a field of controller-runtime's server, since a ServeMux cannot be listed.
func (o *operator) registeredPaths() (paths []string) {
	for _, server := range o.manager.servers {
		if fields := reflect.Indirect(reflect.ValueOf(server)); fields.Kind() == reflect.Struct {
			if webhooks := fields.FieldByName("webhooks"); webhooks.Kind() == reflect.Map {
				for _, path := range webhooks.MapKeys() {
					paths = append(paths, path.String())
				}
			}
		}
	}
	slices.Sort(paths)
	return paths
}

// checkWebhooks compares the handlers with the YAML that has the API server call them.
func (o *operator) checkWebhooks() {
	configured := slices.Concat(o.project.Webhooks, o.project.Conversions)
	for _, it := range configured {
		if o.handlerAt(it.Path) == nil {
			o.note("%s is left out, since it has no handler at %s with these args and variables", it.Name, it.Path)
		}
	}
	o.setup.paths = o.registeredPaths()
	for _, path := range o.setup.paths {
		switch {
		case slices.ContainsFunc(configured, func(it servedAt) bool { return it.Path == path }):
		case path == conversionPath && len(o.project.Conversions) == 0:
			o.refuse("it converts between versions, and none of its CRDs has a conversion webhook; build it with --crds " +
				"and the CRDs as they are deployed")
		case path != conversionPath && len(o.project.Webhooks) == 0:
			o.refuse("it has a webhook at %s, and the build found no webhook configuration; build it with --webhooks PATH", path)
		default:
			o.note("its handler at %s is never called, since no webhook configuration names it", path)
		}
	}
	for _, watch := range o.watches {
		if watch.site != "" {
			o.refuseIfWebhooksNeed("an event handler", watch.site)
		}
	}
	for _, controller := range o.controllers {
		if !needsLeader(controller.runnable) {
			o.refuseIfWebhooksNeed("a controller that needs no leader", controller.site)
		}
	}
}

// refuseIfWebhooksNeed is for what runs on every native replica, where it may keep the webhooks' memory up to date.
func (o *operator) refuseIfWebhooksNeed(what, site string) {
	if len(o.setup.paths) > 0 {
		o.refuse("it adds %s at %s, and has webhooks, which run in instances that get no events", what, site)
	}
}

// checkLateWebhooks finds a handler that came too late for the manifest, so that its checks would be left out.
func (o *operator) checkLateWebhooks() {
	for _, path := range o.registeredPaths() {
		if !slices.Contains(o.setup.paths, path) {
			o.refuse("it registers its webhook at %s only after a request, a delay or its election; do that before Start", path)
		}
	}
}

// post has the operator's own handler answer a review.
func (o *operator) post(ctx context.Context, all []servedAt, name string, review, answer any) (err error) {
	at := slices.IndexFunc(all, func(it servedAt) bool { return it.Name == name })
	if at < 0 || o.handlerAt(all[at].Path) == nil {
		return fmt.Errorf("it has no handler for %s", name)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, all[at].Path, bytes.NewReader(mustJSON(review)))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response := &responseRecorder{header: http.Header{}, code: http.StatusOK}
	o.during(ctx, func() {
		o.call.isWebhook = true
		// This instance is like a replica that does not lead. Its timers are late by as long as it has been idle.
		closeOnce(o.standby)
		runUntilBlocked(time.Second)
		o.handlerAt(all[at].Path).ServeHTTP(response, request)
	})
	if response.code != http.StatusOK {
		return fmt.Errorf("its handler at %s answered %d", all[at].Path, response.code)
	}
	return json.Unmarshal(response.Bytes(), answer)
}

func (o *operator) Admit(ctx context.Context, name string, request []byte) ([]byte, *host.Failure) {
	review := map[string]any{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": json.RawMessage(request)}
	var answer admissionv1.AdmissionReview
	err := o.post(ctx, o.project.Webhooks, name, review, &answer)
	var verdict map[string]any
	if err == nil {
		verdict, err = verdictOf(request, answer.Response)
	}
	if err != nil {
		return nil, &host.Failure{Message: err.Error()}
	}
	return mustJSON(verdict), nil
}

// verdictOf follows wit/schemas/admission.json.
func verdictOf(request []byte, response *admissionv1.AdmissionResponse) (map[string]any, error) {
	if response == nil {
		return nil, errors.New("its handler gave no response")
	}
	verdict := map[string]any{"allowed": response.Allowed, "warnings": orEmpty(response.Warnings)}
	switch status := cmp.Or(response.Result, &metav1.Status{}); {
	case !response.Allowed && status.Reason == metav1.StatusReasonInvalid && status.Details != nil && len(status.Details.Causes) > 0:
		var causes []map[string]string
		for _, cause := range status.Details.Causes {
			reason := cmp.Or(cause.Type, metav1.CauseTypeFieldValueInvalid)
			causes = append(causes, map[string]string{"field": cause.Field, "message": cause.Message, "reason": string(reason)})
		}
		verdict["causes"] = causes
	case !response.Allowed:
		verdict["message"] = cmp.Or(status.Message, string(status.Reason))
	case len(response.Patch) > 0:
		var asked struct{ Object json.RawMessage }
		patch, err := jsonpatch.DecodePatch(response.Patch)
		if err = errors.Join(err, json.Unmarshal(request, &asked)); err != nil {
			return nil, err
		}
		patched, err := patch.Apply(asked.Object)
		if err != nil {
			return nil, err
		}
		verdict["object"] = json.RawMessage(patched)
	}
	return verdict, nil
}

func (o *operator) Convert(ctx context.Context, objects [][]byte, apiVersion string) ([][]byte, *host.Failure) {
	var first metav1.TypeMeta
	var documents []json.RawMessage
	for _, object := range objects {
		documents = append(documents, object)
	}
	request := map[string]any{"uid": "conversion", "desiredAPIVersion": apiVersion, "objects": documents}
	review := map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}
	var answer struct {
		Response struct {
			ConvertedObjects []json.RawMessage
			Result           metav1.Status
		}
	}
	err := json.Unmarshal(objects[0], &first)
	if err == nil {
		err = o.post(ctx, o.project.Conversions, first.GroupVersionKind().GroupKind().String(), review, &answer)
	}
	if result := answer.Response.Result; err == nil && result.Status != metav1.StatusSuccess {
		err = errors.New(result.Message)
	}
	if err != nil {
		return nil, &host.Failure{Message: err.Error()}
	}
	var converted [][]byte
	for _, object := range answer.Response.ConvertedObjects {
		converted = append(converted, object)
	}
	return converted, nil
}

type responseRecorder struct {
	bytes.Buffer
	header http.Header
	code   int
}

func (r *responseRecorder) Header() http.Header  { return r.header }
func (r *responseRecorder) WriteHeader(code int) { r.code = code }
