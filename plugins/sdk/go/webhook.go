package kubegraft

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"time"

	"kubegraft.io/kubegraft/internal/host"
)

// Webhook is an admission webhook, which the home cluster's API server calls before it stores a change.
// Its handler may read from clusters, and may not write anything or use the state.
type Webhook struct {
	// Name is for logs and metrics: lower-case letters and digits, with "-" between them.
	Name string
	// Handler comes from [Resource.Defaulter] or [Resource.Validator], and says which objects it is for.
	Handler Handler
	// Operations are those that it is called for. Default: [Create] and [Update].
	Operations []Operation
	// Subresource, such as "status", has it called for requests to that instead of the object.
	Subresource string
	// NamespaceSelector, written as for kubectl, confines it to the namespaces with these labels.
	NamespaceSelector string
	// ObjectSelector has it called only if the old or the new object has these labels.
	ObjectSelector string
	// MatchConditions must all be true for it to be called.
	MatchConditions []MatchCondition
	// FailurePolicy applies if the handler returns an error, or cannot be reached. Default: [Fail].
	FailurePolicy FailurePolicy
	// Timeout is how long the API server waits, in whole seconds from 1 to 30. Default: 10 s.
	Timeout time.Duration
	// ReinvocationPolicy is only for a defaulter. Default: [Never].
	ReinvocationPolicy ReinvocationPolicy
}

// Handler is a webhook's function, with the resource that it is for.
type Handler struct {
	at    target
	phase string
	admit func(ctx context.Context, request []byte) ([]byte, error)
}

// MatchCondition is a test that the API server makes before it calls a webhook. It has a Name, and an
// Expression in CEL over object, oldObject, request and authorizer.
type MatchCondition = host.MatchCondition

// Operation is what a request does, in the terms of admission.
type Operation string

// The operations. A patch or an apply is an Update, or a Create if the object is new.
const (
	Create  Operation = "CREATE"
	Update  Operation = "UPDATE"
	Delete  Operation = "DELETE"
	Connect Operation = "CONNECT"
)

// FailurePolicy is what the API server does without a verdict.
type FailurePolicy string

// Fail refuses the request, and Ignore goes on without the webhook.
const (
	Fail   FailurePolicy = "Fail"
	Ignore FailurePolicy = "Ignore"
)

// ReinvocationPolicy says whether a defaulter is called again if a later webhook changes the object.
type ReinvocationPolicy string

// The policies of a MutatingWebhookConfiguration.
const (
	Never    ReinvocationPolicy = "Never"
	IfNeeded ReinvocationPolicy = "IfNeeded"
)

// Admit answers an AdmissionRequest in JSON, as wit/schemas/admission.json has it. Tests use kubegrafttest instead.
func (w Webhook) Admit(ctx context.Context, request []byte) ([]byte, error) {
	return w.Handler.admit(ctx, request)
}

// MarshalJSON returns the webhook as a manifest declares it.
func (w Webhook) MarshalJSON() ([]byte, error) {
	kind, operations := w.Handler.at.kind, w.Operations
	if len(operations) == 0 {
		operations = []Operation{Create, Update}
	}
	rule := host.WebhookRule{
		APIGroups:   [1]string{groupOf(kind.APIVersion)},
		APIVersions: [1]string{path.Base(kind.APIVersion)},
		Resources:   [1]string{path.Join(kind.Plural, w.Subresource)},
	}
	for _, operation := range operations {
		rule.Operations = append(rule.Operations, string(operation))
	}
	return json.Marshal(host.Webhook{
		Name:               w.Name,
		Type:               w.Handler.phase,
		Rules:              [1]host.WebhookRule{rule},
		NamespaceSelector:  w.NamespaceSelector,
		ObjectSelector:     w.ObjectSelector,
		MatchConditions:    w.MatchConditions,
		FailurePolicy:      string(w.FailurePolicy),
		Timeout:            span(w.Timeout),
		ReinvocationPolicy: string(w.ReinvocationPolicy),
	})
}

func (w Webhook) validate() error {
	if w.Handler.admit == nil {
		return fmt.Errorf("webhook %q has no Handler; give it a Resource's Defaulter or Validator, with a function", w.Name)
	}
	if cluster := Cluster(w.Handler.at.cluster); cluster != (Cluster{}) {
		return fmt.Errorf("webhook %q is for a resource in %s; only the home cluster calls webhooks", w.Name, cluster)
	}
	return nil
}
