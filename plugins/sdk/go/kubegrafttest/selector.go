package kubegrafttest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

var (
	// A term runs to the next comma outside brackets.
	terms      = regexp.MustCompile(`(?:[^,(]|\([^)]*\)?)+`)
	existence  = regexp.MustCompile(`^\s*(!?)\s*([\w./-]+)\s*$`)
	comparison = regexp.MustCompile(`^\s*([\w./-]+)\s*(==?|!=)\s*([^\s=]*)\s*$`)
	membership = regexp.MustCompile(`^\s*([\w./-]+)\s+(in|notin)\s*\(([^)]*)\)\s*$`)
)

type requirement struct {
	key string
	// values is nil if any will do.
	values  []string
	negated bool
}

func (r requirement) holds(value any) bool {
	return (value != nil && (r.values == nil || slices.Contains(r.values, fmt.Sprint(value)))) != r.negated
}

func parseSelector(selector string) (requirements []requirement, _ error) {
	for _, term := range terms.FindAllString(selector, -1) {
		if parts := existence.FindStringSubmatch(term); parts != nil {
			requirements = append(requirements, requirement{parts[2], nil, parts[1] == "!"})
		} else if parts := comparison.FindStringSubmatch(term); parts != nil {
			requirements = append(requirements, requirement{parts[1], parts[3:], parts[2] == "!="})
		} else if parts := membership.FindStringSubmatch(term); parts != nil {
			values := strings.Split(strings.ReplaceAll(parts[3], " ", ""), ",")
			requirements = append(requirements, requirement{parts[1], values, parts[2] == "notin"})
		} else {
			return nil, &kubegraft.StatusError{Code: 400, Reason: "BadRequest", Message: fmt.Sprintf("%q is not a selector", term)}
		}
	}
	return requirements, nil
}

// selection returns the test that a list's options stand for.
func selection(options host.Options) (func(jsontree.Object) bool, error) {
	labels, err := parseSelector(options.LabelSelector)
	if err != nil {
		return nil, err
	}
	fields, err := parseSelector(options.FieldSelector)
	return func(object jsontree.Object) bool {
		for _, label := range labels {
			if !label.holds(lookup(object, "metadata", "labels", label.key)) {
				return false
			}
		}
		for _, field := range fields {
			value := lookup(object, strings.Split(field.key, ".")...)
			if value == nil {
				value = ""
			}
			if !field.holds(value) {
				return false
			}
		}
		owners, _ := lookup(object, "metadata", "ownerReferences").([]any)
		return options.OwnerUID == "" ||
			slices.ContainsFunc(owners, func(owner any) bool { return lookup(owner, "uid") == options.OwnerUID })
	}, err
}

func lookup(tree any, path ...string) any {
	for _, key := range path {
		object, _ := tree.(jsontree.Object)
		tree = object[key]
	}
	return tree
}
