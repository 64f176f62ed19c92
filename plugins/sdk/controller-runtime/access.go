package controllerruntime

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// reviewOwnAccess answers a SelfSubjectAccessReview from the plugin's rules. The host allows no more than those, and
// starts no revision whose account has less. So func main can ask too.
func reviewOwnAccess(request *http.Request) ([]byte, error) {
	body, err := readBody(request)
	if err != nil {
		return nil, err
	}
	var review authorizationv1.SelfSubjectAccessReview
	if err := json.Unmarshal(body, &review); err != nil {
		return nil, err
	}
	if asked := review.Spec.ResourceAttributes; asked != nil {
		review.Status.Allowed = slices.ContainsFunc(plugin.project.Rules, func(rule json.RawMessage) bool { return allows(rule, asked) })
	}
	return json.Marshal(review)
}

func allows(document json.RawMessage, asked *authorizationv1.ResourceAttributes) bool {
	var rule struct {
		rbacv1.PolicyRule
		Namespace string
	}
	has := func(all []string, wanted string) bool {
		return slices.Contains(all, "*") || slices.Contains(all, wanted)
	}
	return json.Unmarshal(document, &rule) == nil &&
		has(rule.Verbs, asked.Verb) && has(rule.APIGroups, asked.Group) &&
		(has(rule.Resources, strings.TrimSuffix(asked.Resource+"/"+asked.Subresource, "/")) ||
			slices.Contains(rule.Resources, "*/"+asked.Subresource)) &&
		(rule.Namespace == "" || rule.Namespace == asked.Namespace) &&
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, asked.Name))
}
