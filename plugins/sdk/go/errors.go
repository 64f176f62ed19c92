package kubegraft

import (
	"errors"
	"fmt"

	"kubegraft.io/kubegraft/internal/host"
)

// StatusError is a refusal by an API server or by the host. Get one with [errors.As]. It has the fields
// of a Kubernetes Status: Code (0 when no server answered, and a write may then have landed), Reason,
// Message and Details.
type StatusError = host.Error

// Each of these matches, in [errors.Is], any [StatusError] with the same code, whatever its reason. The
// exceptions are ErrAlreadyExists and ErrKindNotServed: they go by reason, and match none of the others.
var (
	ErrNotFound      = &StatusError{Code: 404, Reason: "NotFound"}
	ErrAlreadyExists = &StatusError{Code: 409, Reason: "AlreadyExists"}
	ErrConflict      = &StatusError{Code: 409, Reason: "Conflict"}
	ErrForbidden     = &StatusError{Code: 403, Reason: "Forbidden"}
	ErrInvalid       = &StatusError{Code: 422, Reason: "Invalid"}
	// ErrKindNotServed is not ErrNotFound, so that a missing CRD is never taken for a deleted object.
	ErrKindNotServed = &StatusError{Code: 404, Reason: "KindNotServed"}
)

// IsNotFound reports whether the object does not exist.
func IsNotFound(err error) bool { return errors.Is(err, ErrNotFound) }

// IsAlreadyExists reports whether the name of a new object was taken.
func IsAlreadyExists(err error) bool { return errors.Is(err, ErrAlreadyExists) }

// IsConflict reports whether the object changed after it was read, or another manager owns a field.
func IsConflict(err error) bool { return errors.Is(err, ErrConflict) }

// IsForbidden reports whether the manifest's rules or the API server denied the request.
func IsForbidden(err error) bool { return errors.Is(err, ErrForbidden) }

// IsInvalid reports whether the object failed validation.
func IsInvalid(err error) bool { return errors.Is(err, ErrInvalid) }

// IgnoreNotFound returns nil if the object does not exist, and otherwise err.
func IgnoreNotFound(err error) error {
	if IsNotFound(err) {
		return nil
	}
	return err
}

// Terminal marks an error that no retry could mend, so that the key waits until something changes. The
// mark survives wrapping with %w. Terminal(nil) is nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminal{err}
}

// IsTerminal reports whether an error is or wraps one from [Terminal].
func IsTerminal(err error) bool { return errors.As(err, new(terminal)) }

type terminal struct{ error }

func (t terminal) Unwrap() error { return t.error }

func refusal(like *StatusError, format string, args ...any) error {
	return &StatusError{Code: like.Code, Reason: like.Reason, Message: fmt.Sprintf(format, args...)}
}
