package kubegraft_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"kubegraft.io/kubegraft"
)

type thingRequest = kubegraft.AdmissionRequest[thing]

func allow(context.Context, *thingRequest) (kubegraft.Verdict, error) {
	return kubegraft.Verdict{}, nil
}

// admit returns what the host would get from a handler.
func admit(t *testing.T, handler kubegraft.Handler, request string) (json.RawMessage, error) {
	guest := guestFor(t, kubegraft.Manifest{Webhooks: []kubegraft.Webhook{{Name: "a", Handler: handler}}})
	answer, failure := guest.Admit(t.Context(), "a", []byte(request))
	if failure != nil {
		return nil, errors.New(failure.Message)
	}
	return answer, nil
}

func TestWebhooksAreDeclaredWithTheirDefaultsAndOptions(t *testing.T) {
	pods := kubegraft.NewResource[thing]("v1", "Pod", "pods")
	document, err := guestFor(t, kubegraft.Manifest{
		Webhooks: []kubegraft.Webhook{{Name: "a", Handler: things.Validator(allow)}, {
			Name: "b", Handler: pods.Defaulter(allow), Operations: []kubegraft.Operation{kubegraft.Update}, Subresource: "status",
			NamespaceSelector: "team", ObjectSelector: "tier=web", MatchConditions: []kubegraft.MatchCondition{{Name: "c", Expression: "true"}},
			FailurePolicy: kubegraft.Ignore, Timeout: 3 * time.Second, ReinvocationPolicy: kubegraft.IfNeeded,
		}},
		Conversions: []kubegraft.Conversion{boxConversion(toGrams)},
	}).Describe([]byte(`{}`), "")
	must(t, err)
	wantJSON(t, json.RawMessage(document), `{
		"manifestVersion": 1, "start": false, "controllers": [], "capabilities": {}, "limits": {},
		"webhooks": [{
			"name": "a", "type": "Validating",
			"rules": [{"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["things"], "operations": ["CREATE", "UPDATE"]}]
		}, {
			"name": "b", "type": "Mutating",
			"rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/status"], "operations": ["UPDATE"]}],
			"namespaceSelector": "team", "objectSelector": "tier=web", "matchConditions": [{"name": "c", "expression": "true"}],
			"failurePolicy": "Ignore", "timeout": "3000ms", "reinvocationPolicy": "IfNeeded"
		}],
		"conversions": [{"group": "example.com", "kind": "Box", "versions": ["v2", "v1", "v3"]}]
	}`)
}

func TestAnIncompleteWebhookIsExplained(t *testing.T) {
	for problem, handler := range map[string]kubegraft.Handler{
		`"a" has no Handler`:    things.Defaulter(nil),
		"only the home cluster": things.In(kubegraft.NamedCluster("edge")).Validator(allow),
	} {
		wantError(t, kubegraft.Manifest{Webhooks: []kubegraft.Webhook{{Name: "a", Handler: handler}}}.Validate(), problem)
	}
}

func TestADefaulterChangesOnlyWhatItEdits(t *testing.T) {
	type settings struct {
		Size     int64             `json:"size,omitempty"`
		Paused   bool              `json:"paused"`
		Replicas *int              `json:"replicas"`
		Tags     map[string]string `json:"tags"`
		Parts    []part            `json:"parts,omitempty"`
	}
	type machine struct {
		kubegraft.ObjectMeta `json:"metadata"`
		Spec                 settings `json:"spec"`
		Spare                settings `json:"spare,omitzero"`
	}
	machines := kubegraft.NewResource[machine]("example.com/v1", "Machine", "machines")
	for name, c := range map[string]struct {
		edit       func(*machine)
		sent, want string
	}{
		"nothing":          {func(*machine) {}, `{"spec": {"size": 0, "parts": []}}`, ""},
		"an assigned zero": {func(m *machine) { m.Spec.Paused = false }, `{"spec": {}}`, ""},
		"unknown fields and big numbers": {
			func(m *machine) { m.Spec.Size++ },
			`{"spec": {"size": 9007199254740993, "other": 18446744073709551617, "parts": []}, "more": null}`,
			`{"spec": {"size": 9007199254740994, "other": 18446744073709551617, "parts": []}, "more": null}`,
		},
		"an absent struct":    {func(m *machine) { m.Spec.Size = 1 }, `{}`, `{"spec": {"size": 1}}`},
		"an omitted struct":   {func(m *machine) { m.Spare.Size = 1 }, `{"spare": {"x": 1}}`, `{"spare": {"x": 1, "size": 1}}`},
		"a pointer to a zero": {func(m *machine) { m.Spare.Replicas = new(int) }, `{}`, `{"spare": {"replicas": 0}}`},
		"a change to zero":    {func(m *machine) { m.Spec.Paused = false }, `{"spec": {"paused": true}}`, `{"spec": {"paused": false}}`},
		"a removal":           {func(m *machine) { m.Spec.Size = 0 }, `{"spec": {"size": 2, "x": 1}}`, `{"spec": {"x": 1}}`},
		"a list": {
			func(m *machine) { m.Spec.Parts = append([]part{{Name: "new"}}, m.Spec.Parts...) },
			`{"spec": {"parts": [{"name": "old", "x": 1}]}}`,
			`{"spec": {"parts": [{"name": "new", "size": 0}, {"name": "old", "x": 1}]}}`,
		},
		"a label": {
			func(m *machine) { m.SetLabel("k", "") },
			`{"metadata": {"creationTimestamp": null, "managedFields": [{}]}}`,
			`{"metadata": {"creationTimestamp": null, "managedFields": [{}], "labels": {"k": ""}}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			answer, err := admit(t, machines.Defaulter(func(_ context.Context, r *kubegraft.AdmissionRequest[machine]) (kubegraft.Verdict, error) {
				c.edit(r.Object)
				return kubegraft.Verdict{}, nil
			}), `{"operation": "CREATE", "oldObject": null, "object": `+c.sent+`}`)
			must(t, err)
			if c.want == "" {
				wantJSON(t, answer, `{"allowed": true}`)
			} else {
				wantJSON(t, answer, `{"allowed": true, "object": `+c.want+`}`)
			}
		})
	}
}

func TestADefaulterMayDenyAndIsSkippedOnDelete(t *testing.T) {
	handler := things.Defaulter(func(_ context.Context, request *thingRequest) (kubegraft.Verdict, error) {
		request.Object.Spec.Size = 1
		return kubegraft.Deny(""), nil
	})
	for request, want := range map[string]string{
		`{"operation": "CREATE", "object": {}}`:                    `{"allowed": false, "message": "denied"}`,
		`{"operation": "DELETE", "object": null, "oldObject": {}}`: `{"allowed": true}`,
	} {
		answer, err := admit(t, handler, request)
		must(t, err)
		wantJSON(t, answer, want)
	}
}

func TestAValidatorSeesTheRequestAndReportsEveryField(t *testing.T) {
	answer, err := admit(t, things.Validator(func(_ context.Context, r *thingRequest) (verdict kubegraft.Verdict, _ error) {
		verdict.Warn(fmt.Sprintf("%s %s/%s/%s %v %v", r.Operation, r.Namespace, r.Name, r.Subresource, r.UserInfo.Groups, r.DryRun))
		verdict.Forbidden("spec.size", fmt.Sprint(r.OldObject.Spec.Size, r.Object.Spec.Size))
		verdict.Required("spec.parts", "give one")
		r.Object.Spec.Size = 3
		return verdict, nil
	}), `{
		"operation": "UPDATE", "namespace": "team", "name": "a", "subResource": "status", "dryRun": true,
		"userInfo": {"groups": ["admins"]}, "oldObject": {"spec": {"size": 1}}, "object": {"spec": {"size": 2}}
	}`)
	must(t, err)
	wantJSON(t, answer, `{"allowed": false, "warnings": ["UPDATE team/a/status [admins] true"], "causes": [
		{"field": "spec.size", "message": "1 2", "reason": "FieldValueForbidden"},
		{"field": "spec.parts", "message": "give one", "reason": "FieldValueRequired"}
	]}`)
}

func TestAWebhooksTypeNeedsTheMetadataTag(t *testing.T) {
	type untagged struct{ kubegraft.ObjectMeta }
	handler := kubegraft.NewResource[untagged]("v1", "Pod", "pods").Validator(
		func(context.Context, *kubegraft.AdmissionRequest[untagged]) (kubegraft.Verdict, error) {
			return kubegraft.Verdict{}, nil
		})
	_, err := admit(t, handler, `{"operation": "CREATE", "name": "a", "object": {"metadata": {"name": "a"}}}`)
	wantError(t, err, "give its ObjectMeta the tag")
}

func TestAnErrorIsNoVerdict(t *testing.T) {
	fail := func(context.Context, *thingRequest) (kubegraft.Verdict, error) {
		return kubegraft.Deny("no"), errors.New("the read failed")
	}
	for _, handler := range []kubegraft.Handler{things.Defaulter(fail), things.Validator(fail)} {
		_, err := admit(t, handler, `{"operation": "CREATE", "object": {}}`)
		wantError(t, err, "the read failed")
		_, err = admit(t, handler, `{"operation": "CREATE", "object": {"spec": {"size": "big"}}}`)
		wantError(t, err, "spec.size: a JSON string does not fit")
	}
}
