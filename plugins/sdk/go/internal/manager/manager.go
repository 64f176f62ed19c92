// Package manager reaches the WIT's interface of that name, which a plugin must import only if it uses it.
//
// It is no part of [host.Host], because the linker keeps every method of that in a program that calls methods by
// reflection, as text/template does.
package manager

import (
	"context"

	"kubegraft.io/kubegraft/internal/host"
)

// Lookups returns those of a call's host.
func Lookups(ctx context.Context) host.Lookups { return of(host.From(ctx).Host).(host.Lookups) }

// Whole needs the real host.
func Whole(ctx context.Context) host.Manager { return of(host.From(ctx).Host).(host.Manager) }
