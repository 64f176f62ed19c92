package main

import (
	"context"
	"fmt"
	"slices"
)

// survey compares a workload's record with its sources as they are now.
type survey struct {
	// before and after are the record to keep without a rollout and with one.
	before, after record
	// changed names the sources that running pods have older data of.
	changed []string
	// missing names what new pods could not start without.
	missing []string
}

func takeSurvey(ctx context.Context, workload *workload, ignored []source, digester digester) (survey, error) {
	seen := parseRecord(workload.Annotations[seenAnnotation], digester)
	s := survey{before: newRecord(digester), after: newRecord(digester)}
	sources := map[source]map[string][]byte{}
	for use, required := range workload.Spec.Template.Spec.uses() {
		if slices.Contains(ignored, use.source) {
			continue
		}
		data, known := sources[use.source]
		if !known {
			var err error
			if data, err = use.source.read(ctx, workload.Namespace); err != nil {
				return s, fmt.Errorf("reading %s: %w", use.source, err)
			}
			sources[use.source] = data
		}
		s.add(use, required, data, seen.Digests[use.String()], digester.ofUse(use, data))
	}
	slices.Sort(s.changed)
	slices.Sort(s.missing)
	s.changed = slices.Compact(s.changed)
	return s, nil
}

func (s *survey) add(use use, required bool, data map[string][]byte, was, is string) {
	_, hasKey := data[use.key]
	isMissing := required && (data == nil || use.key != "" && !hasKey)
	if isMissing {
		s.missing = append(s.missing, use.String())
	}
	switch {
	case was == "" || was == awaited:
		if isMissing {
			is = awaited
		}
		was = is
	case isMissing:
		is = was
	case data != nil && is != was:
		// A source that is gone is no change, as deleting and creating is how some tools update one.
		s.changed = append(s.changed, use.source.String())
	}
	s.before.Digests[use.String()], s.after.Digests[use.String()] = was, is
}
