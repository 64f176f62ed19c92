package controllerruntime

import (
	"encoding/json"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
)

// readBody returns a request's body as JSON, which is all that the host speaks.
func readBody(request *http.Request) ([]byte, error) {
	if request.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	switch request.Header.Get("Content-Type") {
	case string(types.ApplyPatchType):
		return yaml.ToJSON(body)
	case runtime.ContentTypeProtobuf:
		object, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
		if runtime.IsNotRegisteredError(err) {
			object, kind, err = serializer.NewCodecFactory(plugin.manager.GetScheme()).UniversalDeserializer().Decode(body, nil, nil)
		}
		if err != nil {
			return nil, err
		}
		object.GetObjectKind().SetGroupVersionKind(*kind)
		return json.Marshal(object)
	default:
		return body, nil
	}
}

// document is an object of which only the top level and the metadata are parsed.
type document struct {
	members, metadata map[string]json.RawMessage
}

func parseDocument(body []byte) (document, error) {
	parsed := document{map[string]json.RawMessage{}, map[string]json.RawMessage{}}
	err := json.Unmarshal(body, &parsed.members)
	if metadata := parsed.members["metadata"]; err == nil && metadata != nil && string(metadata) != "null" {
		err = json.Unmarshal(metadata, &parsed.metadata)
	}
	return parsed, err
}

func textOf(members map[string]json.RawMessage, name string) (text string) {
	// Anything but a string counts as none.
	_ = json.Unmarshal(members[name], &text)
	return text
}

func setDefault(members map[string]json.RawMessage, name, value string) {
	if value != "" && textOf(members, name) == "" {
		members[name] = mustJSON(value)
	}
}

func (d document) json() []byte {
	d.members["metadata"] = mustJSON(d.metadata)
	return mustJSON(d.members)
}
