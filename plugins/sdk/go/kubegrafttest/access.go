package kubegrafttest

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
)

// admit checks a request of the plugin against the rules, and then hands out a fault that waits for it.
func (c caller) admit(verb string, r host.Request, needs ...string) error {
	if r.Options.Subresource != "" && r.Options.Subresource != "status" {
		return c.unsupported("the subresource " + r.Options.Subresource)
	}
	if !c.isPlugin {
		return nil
	}
	for _, needed := range needs {
		if !r.Cluster.Connect && !c.allows(needed, r) {
			return refuse(kubegraft.ErrForbidden, r, "no rule of the manifest allows "+needed)
		}
	}
	i := slices.IndexFunc(c.faults, func(f fault) bool { return f.verb == verb && f.kind == kindOf(r) })
	if i < 0 {
		return nil
	}
	err := c.faults[i].err
	c.faults = slices.Delete(c.faults, i, i+1)
	return err
}

func (h *Host) allows(verb string, r host.Request) bool {
	matches := func(allowed []string, value string) bool {
		return slices.Contains(allowed, value) || slices.Contains(allowed, "*")
	}
	name := r.Key.Name
	if verb == "list" {
		name, _ = strings.CutPrefix(r.Options.FieldSelector, "metadata.name=")
	}
	return slices.ContainsFunc(h.rules, func(rule kubegraft.Rule) bool {
		return rule.Cluster == r.Cluster.Name && (rule.Namespace == "" || rule.Namespace == r.Key.Namespace) &&
			matches(rule.Verbs, verb) && matches(rule.APIGroups, groupOf(r.Kind)) &&
			matches(rule.Resources, path.Join(r.Kind.Plural, r.Options.Subresource)) &&
			(len(rule.ResourceNames) == 0 || verb != "create" && slices.Contains(rule.ResourceNames, name))
	})
}

func (h *Host) hasStatus(kind host.Kind) bool {
	return slices.ContainsFunc(h.rules, func(rule kubegraft.Rule) bool {
		return slices.Contains(rule.APIGroups, groupOf(kind)) && slices.Contains(rule.Resources, kind.Plural+"/status")
	})
}

func groupOf(kind host.Kind) string {
	group, _ := path.Split(kind.APIVersion)
	return strings.TrimSuffix(group, "/")
}

func kindOf(r host.Request) string { return path.Join(r.Kind.Name, r.Options.Subresource) }

func refuse(like *kubegraft.StatusError, r host.Request, problem string) error {
	message := fmt.Sprintf("%s %s: %s", kindOf(r), kubegraft.Key(r.Key), problem)
	return &kubegraft.StatusError{Code: like.Code, Reason: like.Reason, Message: message}
}

// unsupported also fails the test, so that a plugin cannot swallow the error.
func (h *Host) unsupported(what string) error {
	err := fmt.Errorf("kubegrafttest does not simulate %s; test that on a real control plane, with `kubegraft dev`", what)
	h.t.Error(err)
	return err
}
