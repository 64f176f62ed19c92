package kubegraft_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/kubegrafttest"
)

// box has its weight in kilograms in v1, in grams in v2 and in milligrams in v3.
type box struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Weight               int64 `json:"weight"`
}

func boxes(version string) kubegraft.Resource[box] {
	return kubegraft.NewResource[box]("example.com/"+version, "Box", "boxes")
}

func times(numerator, denominator int64) kubegraft.ConvertFunc[box, box] {
	return func(_ context.Context, from, to *box) error {
		to.Weight = from.Weight * numerator / denominator
		return nil
	}
}

var toGrams = times(1000, 1)

func boxConversion(fromV1 kubegraft.ConvertFunc[box, box]) kubegraft.Conversion {
	return boxes("v2").Hub(
		kubegraft.NewSpoke(boxes("v1"), fromV1, times(1, 1000)),
		kubegraft.NewSpoke(boxes("v3"), times(1, 1000), times(1000, 1)),
	)
}

func boxJSON(version, metadata, weight string) string {
	return `{"apiVersion":"example.com/` + version + `","kind":"Box","metadata":` + metadata + `,"weight":` + weight + `}`
}

func convertBoxes(t *testing.T, fromV1 kubegraft.ConvertFunc[box, box], version string, objects ...string) ([][]byte, error) {
	var sent [][]byte
	for _, object := range objects {
		sent = append(sent, []byte(object))
	}
	guest := guestFor(t, kubegraft.Manifest{Conversions: []kubegraft.Conversion{boxConversion(fromV1)}})
	converted, failure := guest.Convert(t.Context(), sent, "example.com/"+version)
	if failure != nil {
		return nil, errors.New(failure.Message)
	}
	return converted, nil
}

func TestSpokesConvertThroughTheHubAndMetadataKeepsItsBytes(t *testing.T) {
	const metadata = `{"name":"a","labels":{},"later":1.0,"creationTimestamp":null,"managedFields":[{"fieldsV1":{"f:<&>":{}}}]}`
	converted, err := convertBoxes(t, toGrams, "v3", boxJSON("v1", metadata, "9007199254741"), boxJSON("v2", metadata, "2"))
	must(t, err)
	for i, weight := range []string{"9007199254741000000", "2000"} {
		if want := boxJSON("v3", metadata, weight); string(converted[i]) != want {
			t.Errorf("got %s, want %s", converted[i], want)
		}
	}
}

func TestAConversionChangesOnlyLabelsAndAnnotationsOfTheMetadata(t *testing.T) {
	for want, edit := range map[string]func(to *box){
		`{"name": "a", "x": 1, "labels": {"k": "v"}, "annotations": {"n": "1"}}`: func(to *box) {
			to.Name, to.Finalizers = "b", []string{"f"}
			to.SetAnnotation("n", "1")
		},
		`{"name": "a", "x": 1}`:                       func(to *box) { delete(to.Labels, "k") },
		`{"name": "a", "x": 1, "labels": {"k": "v"}}`: func(to *box) { *to = box{} },
		`{"name": "a", "x": 1, "labels": {"k": "v", "l": "w"}}`: func(to *box) {
			*to = box{}
			to.SetLabel("l", "w")
		},
	} {
		converted, err := convertBoxes(t, func(_ context.Context, _, to *box) error {
			edit(to)
			return nil
		}, "v3", boxJSON("v1", `{"name": "a", "x": 1, "labels": {"k": "v"}}`, "0"))
		must(t, err)
		wantJSON(t, json.RawMessage(converted[0]), boxJSON("v3", want, "0"))
	}
}

func TestAFailedConversionNamesTheObject(t *testing.T) {
	fail := func(context.Context, *box, *box) error { return errors.New("too heavy") }
	object := boxJSON("v1", `{"namespace": "team", "name": "a"}`, "1")
	_, err := convertBoxes(t, fail, "v3", object)
	wantError(t, err, `converting Box "team/a" from example.com/v1 to example.com/v3: too heavy`)
	_, err = convertBoxes(t, toGrams, "v4", object)
	wantError(t, err, "no conversion of Box from example.com/v1 to example.com/v4")
}

func TestAnIncompleteConversionIsExplained(t *testing.T) {
	crates := kubegraft.NewResource[box]("example.com/v1", "Crate", "crates")
	for problem, conversion := range map[string]kubegraft.Conversion{
		"has no hub":           {},
		"lacks a function":     boxConversion(nil),
		"example.com/v2 twice": boxes("v2").Hub(kubegraft.NewSpoke(boxes("v2"), toGrams, toGrams)),
		"same group and kind":  boxes("v2").Hub(kubegraft.NewSpoke(crates, toGrams, toGrams)),
	} {
		wantError(t, kubegraft.Manifest{Conversions: []kubegraft.Conversion{conversion}}.Validate(), problem)
	}
}

func TestTheKitConvertsAndFindsWhatARoundTripLoses(t *testing.T) {
	host := kubegrafttest.New(t, kubegraft.Manifest{Conversions: []kubegraft.Conversion{boxConversion(toGrams)}})
	converted, err := kubegrafttest.Convert(host, boxes("v1"), boxes("v2"), &box{Weight: 2})
	must(t, err)
	wantJSON(t, converted, `{"metadata": {}, "weight": 2000}`)

	must(t, kubegrafttest.RoundTrip(host, boxes("v2"), converted))
	wantError(t, kubegrafttest.RoundTrip(host, boxes("v2"), &box{Weight: 1500}), `by the merge patch {"weight":1000}`)
	whole := kubegraft.NewResource[kubegraft.Unstructured]("example.com/v1", "Box", "boxes")
	wantError(t, kubegrafttest.RoundTrip(host, whole, &kubegraft.Unstructured{Fields: map[string]any{"weight": 1, "lid": true}}), `{"lid":null}`)
	wantError(t, kubegrafttest.RoundTrip(host, things, &thing{}), "no conversion of Thing")
}

func TestTheKitGivesAWebhookItsOwnVersion(t *testing.T) {
	addPacking := func(_ context.Context, request *kubegraft.AdmissionRequest[box]) (kubegraft.Verdict, error) {
		request.Object.Weight += request.OldObject.Weight + 1000
		return kubegraft.Verdict{}, nil
	}
	host := kubegrafttest.New(t, kubegraft.Manifest{
		Webhooks:    []kubegraft.Webhook{{Name: "a", Handler: boxes("v2").Defaulter(addPacking)}},
		Conversions: []kubegraft.Conversion{boxConversion(toGrams)},
	})
	admission, err := kubegrafttest.AdmitUpdate(host, boxes("v1"), &box{Weight: 4}, &box{Weight: 2})
	must(t, err)
	wantJSON(t, admission.Object.Weight, "7")
}
