package host

// Request holds the arguments of a call to the Kubernetes API. Each verb reads those that it has.
type Request struct {
	Cluster   Cluster
	Kind      Kind
	Key       Key
	PatchType PatchType
	Body      []byte
	Options   Options
}

// Cluster says how to reach a cluster. The zero value is the home cluster.
type Cluster struct {
	Name                string
	Connect             bool
	Kubeconfig, Context string
}

// Kind is a type of object.
type Kind struct {
	APIVersion string `json:"apiVersion"`
	Name       string `json:"kind"`
	Plural     string `json:"-"`
}

// Key names an object. A cluster-scoped one has an empty namespace.
type Key struct{ Namespace, Name string }

// PatchType has the order of the WIT's enum.
type PatchType uint32

// The ways to patch.
const (
	MergePatch PatchType = iota
	JSONPatch
	StrategicPatch
	ApplyPatch
)

// Options follows wit/schemas/options.json.
type Options struct {
	Continue           string            `json:"continue,omitzero"`
	DryRun             bool              `json:"dryRun,omitzero"`
	FieldManager       string            `json:"fieldManager,omitzero"`
	FieldSelector      string            `json:"fieldSelector,omitzero"`
	FieldValidation    string            `json:"fieldValidation,omitzero"`
	Force              bool              `json:"force,omitzero"`
	GracePeriodSeconds *int64            `json:"gracePeriodSeconds,omitzero"`
	Index              IndexLookup       `json:"index,omitzero"`
	LabelSelector      string            `json:"labelSelector,omitzero"`
	Limit              int               `json:"limit,omitzero"`
	Live               bool              `json:"live,omitzero"`
	Log                map[string]string `json:"log,omitzero"`
	MetadataOnly       bool              `json:"metadataOnly,omitzero"`
	OwnerUID           string            `json:"ownerUid,omitzero"`
	Parent             Kind              `json:"parent,omitzero"`
	Preconditions      Preconditions     `json:"preconditions,omitzero"`
	PropagationPolicy  string            `json:"propagationPolicy,omitzero"`
	Subresource        string            `json:"subresource,omitzero"`
}

// Preconditions guard a delete.
type Preconditions struct {
	UID             string `json:"uid,omitzero"`
	ResourceVersion string `json:"resourceVersion,omitzero"`
}

// IndexLookup is one value of a field index.
type IndexLookup struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}
