package main

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"slices"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/kubegrafttest"
)

func setUp(t *testing.T) *kubegrafttest.Host {
	manifest, _ := describe(defaults, "default")
	return kubegrafttest.New(t, manifest)
}

// withSpec returns the Gadget team/a with a spec in JSON.
func withSpec[Spec any](t *testing.T, spec string) (object *versionOf[Spec]) {
	text := `{"metadata": {"namespace": "team", "name": "a"}, "status": {"url": ""}, "spec": ` + spec + `}`
	if err := json.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestTheCRDIsTheExamples(t *testing.T) {
	const original = "../../../../plugins/examples/gadget/crds/gadgets.yaml"
	if text, err := os.ReadFile(original); err != nil || string(text) != crd {
		t.Errorf("copy %s here (%v)", original, err)
	}
}

func TestVersionsConvertWithoutLoss(t *testing.T) {
	host := setUp(t)
	for v1, v2 := range map[string]string{
		`null`:                         `null`,
		`{}`:                           `{}`,
		`{"endpoint": ""}`:             `{"host": ""}`,
		`{"endpoint": "a"}`:            `{"host": "a"}`,
		`{"endpoint": "a:1:80"}`:       `{"host": "a:1", "port": 80}`,
		`{"endpoint": "a:-1"}`:         `{"host": "a", "port": -1}`,
		`{"endpoint": "a:080"}`:        `{"host": "a:080"}`,
		`{"endpoint": "a:+80"}`:        `{"host": "a:+80"}`,
		`{"endpoint": "a:2147483648"}`: `{"host": "a:2147483648"}`,

		`{"replicas": 0, "parent": "", "protected": false, "note": ""}`: `{"replicas": 0, "parent": "", "protected": false, "note": ""}`,
	} {
		spoke, hub := withSpec[specV1](t, v1), withSpec[spec](t, v2)
		converted, err := kubegrafttest.Convert(host, gadgetsV1, gadgets, spoke)
		err = errors.Join(err, kubegrafttest.RoundTrip(host, gadgetsV1, spoke), kubegrafttest.RoundTrip(host, gadgets, hub))
		if err != nil || !reflect.DeepEqual(converted, hub) {
			t.Errorf("%s does not match %s (%v)", v1, v2, err)
		}
	}
}

func TestDefaultsFillOnlyWhatIsAbsent(t *testing.T) {
	host := setUp(t)
	for given, want := range map[string]string{
		`{"endpoint": "a"}`:                     `{"endpoint": "a:8080", "replicas": 1}`,
		`{"endpoint": "a:9000", "replicas": 0}`: `{"endpoint": "a:9000", "replicas": 0}`,
	} {
		admission, err := kubegrafttest.AdmitCreate(host, gadgetsV1, withSpec[specV1](t, given))
		if err != nil || !reflect.DeepEqual(admission.Object, withSpec[specV1](t, want)) {
			t.Errorf("%s did not become %s (%v)", given, want, err)
		}
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	old, object := withSpec[spec](t, `{"host": "a"}`), withSpec[spec](t, `{"port": 0, "replicas": 11, "parent": "b"}`)
	admission, err := kubegrafttest.AdmitUpdate(setUp(t), gadgets, old, object)
	want := []kubegraft.FieldError{
		{Field: "spec.host", Reason: "FieldValueRequired", Message: "give a host"},
		{Field: "spec.port", Reason: "FieldValueInvalid", Message: "must be from 1 to 65535"},
		{Field: "spec.replicas", Reason: "FieldValueInvalid", Message: "must be from 0 to 10"},
		{Field: "spec.host", Reason: "FieldValueForbidden", Message: "cannot change"},
		{Field: "spec.parent", Reason: "FieldValueNotFound", Message: "there is no such Gadget"},
	}
	if err != nil || !slices.Equal(admission.FieldErrors, want) {
		t.Errorf("got %+v and %v", admission, err)
	}
}

func TestAParentIsReadOnlyWhenItIsNew(t *testing.T) {
	host, child := setUp(t), withSpec[spec](t, `{"host": "a", "port": 80, "parent": "b"}`)
	kubegrafttest.Add(host, gadgets, &gadget{ObjectMeta: kubegraft.ObjectMeta{Namespace: "team", Name: "b"}})
	admission, err := kubegrafttest.AdmitCreate(host, gadgets, child)
	if err != nil || !admission.Allowed() || !slices.Equal(admission.Warnings, []string{"spec.port: ports below 1024 need privileges"}) {
		t.Errorf("got %+v and %v", admission, err)
	}

	host.FailNext("get", "Gadget", kubegraft.ErrForbidden)
	if _, err := kubegrafttest.AdmitUpdate(host, gadgets, child, child); err != nil {
		t.Errorf("an update read the same parent: %v", err)
	}
	if _, err := kubegrafttest.AdmitCreate(host, gadgets, child); !kubegraft.IsForbidden(err) {
		t.Errorf("a failed read gave the error %v", err)
	}
}

func TestAParentWithAnImpossibleNameDoesNotExist(t *testing.T) {
	host := setUp(t)
	for _, given := range []string{`{"host": "a", "parent": ""}`, `{"host": "a", "parent": "a/b"}`} {
		admission, err := kubegrafttest.AdmitCreate(host, gadgets, withSpec[spec](t, given))
		if err != nil || admission.Reasons() != "spec.parent: there is no such Gadget" {
			t.Errorf("%s gave %q and %v", given, admission.Reasons(), err)
		}
	}
}

func TestAProtectedGadgetStays(t *testing.T) {
	host := setUp(t)
	for given, want := range map[string]string{`{"protected": true}`: "it is protected; unset spec.protected first", `{}`: ""} {
		admission, err := kubegrafttest.AdmitDelete(host, gadgets, withSpec[spec](t, given))
		if err != nil || admission.Reasons() != want {
			t.Errorf("got %q and %v, want %q", admission.Reasons(), err, want)
		}
	}
}
