package kubegrafttest

import (
	"encoding/json"
	"slices"
	"strings"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
)

var (
	namespaces = kubegraft.NewResource[kubegraft.Metadata]("v1", "Namespace", "namespaces")
	// probes are in a cluster of their own, where no plugin sees them.
	probes = namespaces.In(kubegraft.NamedCluster("kubegrafttest"))
)

// matches reports whether an API server would call a webhook, in whichever version.
func (r *review) matches(webhook host.Webhook) bool {
	is := func(pattern, name string) bool { return pattern == "*" || pattern == name }
	isOperation := func(pattern string) bool { return is(pattern, string(r.request.Operation)) }
	rule := webhook.Rules[0]
	plural, subresource, _ := strings.Cut(rule.Resources[0], "/")
	group := r.kind.APIVersion[:max(0, strings.Index(r.kind.APIVersion, "/"))]
	isSelected := func(object *json.RawMessage) bool {
		return object != nil && r.selects(webhook.ObjectSelector, r.labelsOf(object))
	}
	return slices.ContainsFunc(rule.Operations, isOperation) && is(rule.APIGroups[0], group) &&
		is(plural, r.kind.Plural) && is(subresource, r.request.Subresource) &&
		r.selectsNamespace(webhook.NamespaceSelector) && (isSelected(r.request.Object) || isSelected(r.request.OldObject))
}

// selectsNamespace takes a Namespace that the test has not added to have only the label with its name.
func (r *review) selectsNamespace(selector string) bool {
	namespace := &kubegraft.Metadata{}
	switch isNamespace := r.kind == kindOfResource(namespaces); {
	case selector == "" || !isNamespace && r.request.Namespace == "":
		return true
	case isNamespace && r.request.Object != nil:
		namespace.Name, namespace.Labels = r.request.Name, r.labelsOf(r.request.Object)
	case isNamespace:
		namespace.Name, namespace.Labels = r.request.Name, r.labelsOf(r.request.OldObject)
	default:
		namespace.Name = r.request.Namespace
		stored, err := namespaces.Get(r.Context(), kubegraft.KeyOf(namespace))
		if r.must(kubegraft.IgnoreNotFound(err)); err == nil {
			namespace = stored
		}
	}
	namespace.SetLabel("kubernetes.io/metadata.name", namespace.Name)
	return r.selects(selector, namespace.Labels)
}

func (h *Host) labelsOf(object *json.RawMessage) map[string]string {
	var decoded kubegraft.Metadata
	h.must(json.Unmarshal(*object, &decoded))
	return decoded.Labels
}

// selects lists an object with these labels, so that a selector means just what it does to the host.
func (h *Host) selects(selector string, labels map[string]string) bool {
	if selector == "" {
		return true
	}
	probe := &kubegraft.Metadata{ObjectMeta: kubegraft.ObjectMeta{GenerateName: "probe-", Labels: labels}}
	Add(h, probes, probe)
	selected, err := probes.List(h.Context(), "", kubegraft.LabelSelector(selector))
	h.must(err)
	h.must(probes.Delete(h.Context(), probe))
	return slices.ContainsFunc(selected, func(other *kubegraft.Metadata) bool { return other.Name == probe.Name })
}
