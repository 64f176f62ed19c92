package jsontree

import "maps"

// Graft returns stored with the edit that turned before into after, and changes none of the three.
//
// before is stored as a Go type sees it: without the fields that the type lacks, and with zero values
// for those that stored lacks. The former survive, inside lists too, and the latter are not added.
func Graft(stored, before, after Object) Object {
	result := Object{}
	maps.Copy(result, stored)
	for key := range before {
		if _, kept := after[key]; !kept {
			delete(result, key)
		}
	}
	for key, value := range after {
		old, had := before[key]
		if _, isUnset := value.(unset); had && Equal(old, value) || !had && isUnset {
			continue
		}
		if inner, isOmitted := value.(omitted); isOmitted {
			rest := graft(stored[key], old, Object(inner)).(Object)
			if result[key] = rest; len(rest) == 0 {
				delete(result, key)
			}
		} else {
			result[key] = graft(stored[key], old, value)
		}
	}
	return result
}

func graft(stored, before, after any) any {
	before = unwrapped(before)
	switch after := unwrapped(after).(type) {
	case Object:
		if stored, ok := stored.(Object); ok {
			// before is no object if the type left out a struct in which it knew no field that was set.
			before, _ := before.(Object)
			return Graft(stored, before, after)
		}
	case []any:
		stored, _ := stored.([]any)
		if before, _ := before.([]any); len(stored) == len(before) {
			return graftList(stored, before, after)
		}
	}
	return added(before, after)
}

// added returns a value that stored lacks. A struct that was there before, as a zero, goes without what is still unset.
func added(before, after any) any {
	fields, isObject := after.(Object)
	if !isObject || unwrapped(before) == nil {
		return unmarked(after)
	}
	old, _ := unwrapped(before).(Object)
	if inner, isOmitted := before.(omitted); isOmitted {
		old = inner
	}
	result := Object{}
	for key, value := range fields {
		if isSet(value) {
			result[key] = added(old[key], value)
		}
	}
	return result
}

// graftList finds where each item came from by the best evidence there is: its content, then the field
// that identifies it, then its place.
func graftList(stored, before, after []any) []any {
	untouched := func(from, to int) bool { return Equal(before[from], after[to]) }
	sameIdentity := func(from, to int) bool {
		id, inPlace := identity(after[to]), from == to && len(before) == len(after)
		return Equal(identity(before[from]), id) && (id != nil || inPlace)
	}
	result := unmarked(after).([]any)
	claimed, placed := make([]bool, len(before)), make([]bool, len(after))
	for _, matches := range []func(from, to int) bool{untouched, sameIdentity} {
		for to := range after {
			for from := 0; from < len(before) && !placed[to]; from++ {
				if !claimed[from] && matches(from, to) {
					claimed[from], placed[to] = true, true
					result[to] = graft(stored[from], before[from], after[to])
				}
			}
		}
	}
	return result
}

// identity is the field by which Kubernetes' conventions tell the items of a list apart.
func identity(item any) any {
	fields, _ := item.(Object)
	for _, key := range []string{"uid", "name", "type"} {
		if value, ok := fields[key]; ok {
			return value
		}
	}
	return nil
}
