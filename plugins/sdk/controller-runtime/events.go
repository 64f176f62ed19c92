package controllerruntime

import (
	"cmp"
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"
)

// recordEvent hands an Event of either API to the host, so that it counts as no write in a dry run or a rollout.
//
// A recorder reports a repeat with a patch. On a 404 it sends the whole Event again, and the host counts the series.
func (r apiRequest) recordEvent() ([]byte, error) {
	if r.method != http.MethodPost {
		return nil, r.missing()
	}
	var event struct {
		InvolvedObject, Regarding   corev1.ObjectReference
		Type, Reason, Message, Note string
	}
	if err := json.Unmarshal(r.Body, &event); err != nil {
		return nil, err
	}
	about, note := cmp.Or(event.Regarding, event.InvolvedObject), cmp.Or(event.Note, event.Message)
	if r.call.isWebhook {
		hostLog.Warn("a webhook cannot record an Event", "reason", event.Reason, "note", note)
		return r.Body, nil
	}
	metadata := map[string]string{"namespace": about.Namespace, "name": about.Name, "uid": string(about.UID)}
	regarding := mustJSON(map[string]any{"apiVersion": about.APIVersion, "kind": about.Kind, "metadata": metadata})
	r.call.Event(regarding, event.Type == corev1.EventTypeWarning, event.Reason, note)
	return r.Body, nil
}
