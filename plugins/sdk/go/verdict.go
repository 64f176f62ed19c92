package kubegraft

import (
	"cmp"
	"strings"
)

// Verdict is a webhook's decision. The zero value allows the request.
//
// It is not an error, on purpose. An error means that the webhook could not decide, and under the
// [FailurePolicy] Ignore that lets the request through.
type Verdict struct {
	// Denial, if it is not empty, denies the request with this message.
	Denial string `json:"message,omitempty"`
	// FieldErrors, if there are any, deny the request as invalid.
	FieldErrors []FieldError `json:"causes,omitempty"`
	// Warnings reach the client whether or not the request is allowed.
	Warnings []string `json:"warnings,omitempty"`
}

// FieldError says what is wrong with one field.
type FieldError struct {
	// Field is a path, such as "spec.ports[0].name".
	Field   string `json:"field"`
	Message string `json:"message"`
	// Reason is one of Kubernetes', such as "FieldValueDuplicate". Default: "FieldValueInvalid".
	Reason string `json:"reason,omitempty"`
}

// Deny returns a verdict that denies the request, for a reason that is not about one field.
func Deny(message string) Verdict { return Verdict{Denial: cmp.Or(message, "denied")} }

// Invalid denies the request because of a field's value.
func (v *Verdict) Invalid(field, message string) { v.add(field, message, "FieldValueInvalid") }

// Required denies the request because a field is absent or empty.
func (v *Verdict) Required(field, message string) { v.add(field, message, "FieldValueRequired") }

// Forbidden denies the request because a field may not be set or changed now.
func (v *Verdict) Forbidden(field, message string) { v.add(field, message, "FieldValueForbidden") }

// NotFound denies the request because a field names something that does not exist.
func (v *Verdict) NotFound(field, message string) { v.add(field, message, "FieldValueNotFound") }

func (v *Verdict) add(field, message, reason string) {
	v.FieldErrors = append(v.FieldErrors, FieldError{field, message, reason})
}

// Warn adds a warning, and denies nothing.
func (v *Verdict) Warn(warning string) { v.Warnings = append(v.Warnings, warning) }

// Allowed reports whether the request may go on.
func (v Verdict) Allowed() bool { return v.Denial == "" && len(v.FieldErrors) == 0 }

// Reasons says on one line why the request is denied, as in "spec.host: give a host; spec.port: too high".
// It is empty if the request is allowed.
func (v Verdict) Reasons() string {
	var reasons []string
	if v.Denial != "" {
		reasons = append(reasons, v.Denial)
	}
	for _, problem := range v.FieldErrors {
		reasons = append(reasons, problem.Field+": "+problem.Message)
	}
	return strings.Join(reasons, "; ")
}
