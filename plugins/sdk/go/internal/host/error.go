package host

import (
	"cmp"
	"encoding/json"
)

// Error is a Kubernetes Status, or a refusal of the host's in the same words.
type Error struct {
	// Code is the HTTP status. It is 0 when no server answered, and a write may then have landed.
	Code int
	// Reason is one word, such as NotFound.
	Reason  string
	Message string
	// Details holds the Status's details, if it has any.
	Details json.RawMessage
}

func (e *Error) Error() string { return cmp.Or(e.Message, e.Reason) }

// Is matches another Error with the same code, since servers and later hosts have reasons of their own.
// AlreadyExists and KindNotServed match only themselves.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	if !ok {
		return false
	}
	if e.standsApart() || other.standsApart() {
		return e.Reason == other.Reason
	}
	return e.Code == other.Code
}

// standsApart reports whether the reason means something else than its code usually does.
func (e *Error) standsApart() bool { return e.Reason == "AlreadyExists" || e.Reason == "KindNotServed" }
