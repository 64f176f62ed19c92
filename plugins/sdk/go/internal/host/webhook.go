package host

// Webhook is one of the webhooks of wit/schemas/manifest.json.
type Webhook struct {
	Name               string           `json:"name"`
	Type               string           `json:"type"`
	Rules              [1]WebhookRule   `json:"rules"`
	NamespaceSelector  string           `json:"namespaceSelector,omitempty"`
	ObjectSelector     string           `json:"objectSelector,omitempty"`
	MatchConditions    []MatchCondition `json:"matchConditions,omitempty"`
	FailurePolicy      string           `json:"failurePolicy,omitempty"`
	Timeout            string           `json:"timeout,omitempty"`
	ReinvocationPolicy string           `json:"reinvocationPolicy,omitempty"`
}

// The types of webhook.
const (
	Mutating   = "Mutating"
	Validating = "Validating"
)

// WebhookRule names one resource in one version, since a handler reads one Go type.
type WebhookRule struct {
	APIGroups   [1]string `json:"apiGroups"`
	APIVersions [1]string `json:"apiVersions"`
	Resources   [1]string `json:"resources"`
	Operations  []string  `json:"operations"`
}

// MatchCondition is a test that the API server makes before it calls a webhook.
type MatchCondition struct {
	Name       string `json:"name"`
	Expression string `json:"expression"`
}
