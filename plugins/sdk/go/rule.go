package kubegraft

import (
	"slices"
	"strings"
)

// Rule is an RBAC rule, with the cluster and the namespace that it holds in. [Resource.Allow] makes one.
type Rule struct {
	// Cluster is the name of a [NamedCluster]. Default: the home cluster.
	Cluster string `json:"cluster,omitempty"`
	// Namespace confines the rule. Default: every namespace, and cluster-scoped objects.
	Namespace     string   `json:"namespace,omitempty"`
	APIGroups     []string `json:"apiGroups"`
	Resources     []string `json:"resources"`
	ResourceNames []string `json:"resourceNames,omitempty"`
	Verbs         []string `json:"verbs"`
}

// Allow returns a rule for RBAC's verbs, such as "create" and "patch", on this resource.
func (r Resource[T]) Allow(verbs ...string) Rule { return r.at.allow(verbs...) }

func (t target) allow(verbs ...string) Rule {
	return Rule{
		Cluster:   t.cluster.Name,
		APIGroups: []string{groupOf(t.kind.APIVersion)},
		Resources: []string{t.kind.Plural},
		Verbs:     verbs,
	}
}

func groupOf(apiVersion string) string {
	if group, _, found := strings.Cut(apiVersion, "/"); found {
		return group
	}
	return ""
}

// AllowEvents returns the rule that [Resource.Event] and [Resource.Warn] need.
func AllowEvents() Rule {
	return Rule{APIGroups: []string{"events.k8s.io"}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}}
}

// Subresource makes the rule about a subresource, such as "status", instead of the object.
func (r Rule) Subresource(name string) Rule {
	r.Resources = slices.Clone(r.Resources)
	for i := range r.Resources {
		r.Resources[i] += "/" + name
	}
	return r
}

// InNamespace confines the rule to one namespace. An empty one means all.
func (r Rule) InNamespace(namespace string) Rule {
	r.Namespace = namespace
	return r
}

// Named confines the rule to objects with these names. As in RBAC, it then never allows "create".
func (r Rule) Named(names ...string) Rule {
	r.ResourceNames = names
	return r
}

// join adds a rule, or only its verbs if another is about the same objects.
func join(rules []Rule, rule Rule) []Rule {
	i := slices.IndexFunc(rules, func(other Rule) bool {
		return other.Cluster == rule.Cluster && other.Namespace == rule.Namespace &&
			slices.Equal(other.APIGroups, rule.APIGroups) && slices.Equal(other.Resources, rule.Resources) &&
			slices.Equal(other.ResourceNames, rule.ResourceNames)
	})
	if i < 0 {
		i, rules = len(rules), append(rules, rule)
		rules[i].Verbs = []string{}
	}
	for _, verb := range rule.Verbs {
		if !slices.Contains(rules[i].Verbs, verb) {
			rules[i].Verbs = append(rules[i].Verbs, verb)
		}
	}
	return rules
}
