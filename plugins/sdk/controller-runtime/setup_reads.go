package controllerruntime

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"kubegraft.io/kubegraft/internal/host"
)

// read is one of the manifest's `reads`.
type read struct {
	APIVersion    string `json:"apiVersion"`
	Kind          string `json:"kind"`
	Namespace     string `json:"namespace,omitempty"`
	Name          string `json:"name,omitempty"`
	LabelSelector string `json:"labelSelector,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`
	MetadataOnly  bool   `json:"metadataOnly,omitempty"`
}

// isSetupRead reports whether func main itself waits for this request, and the host can make it in advance. Another
// goroutine's can wait until the plugin runs.
func (o *operator) isSetupRead(request *http.Request, path path) bool {
	isSecret := path.apiVersion == "v1" && path.plural == "secrets"
	return !o.setup.isDone && request.Method == http.MethodGet && path.subresource == "" && !isSecret &&
		strings.Contains(stacks(false)[0], "\nmain.main(")
}

// readInSetup gives every instance the same answer, so that all set up alike. A list comes whole.
func (o *operator) readInSetup(request apiRequest) ([]byte, error) {
	wanted := read{
		APIVersion:    request.Kind.APIVersion,
		Kind:          request.Kind.Name,
		Namespace:     request.Key.Namespace,
		Name:          request.Key.Name,
		LabelSelector: request.query.Get("labelSelector"),
		FieldSelector: request.query.Get("fieldSelector"),
		MetadataOnly:  request.wantsMetadata(),
	}
	name := wanted.String()
	shared.Lock()
	o.setup.reads[name] = wanted
	shared.Unlock()
	o.note("func main reads %s at %s when a revision is loaded, and gets that same answer after a crash", name, callSite())
	answer := o.answerTo(name)
	if answer == nil {
		return nil, request.missing()
	}
	var status struct {
		Kind, Reason, Message string
		Code                  int
	}
	if json.Unmarshal(answer, &status) == nil && status.Kind == "Status" && status.Code != 0 {
		return nil, &host.Error{Code: status.Code, Reason: status.Reason, Message: status.Message}
	}
	return answer, nil
}

// String tells apart any two reads that differ.
func (r read) String() string {
	text := r.APIVersion + " " + r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+cmp.Or(r.Name, "*"), "/")
	query := url.Values{}
	for name, value := range map[string]string{"labelSelector": r.LabelSelector, "fieldSelector": r.FieldSelector} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if r.MetadataOnly {
		query.Set("metadataOnly", "true")
	}
	return strings.TrimSuffix(text+"?"+query.Encode(), "?")
}
