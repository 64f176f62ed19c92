package kubegraft

import "kubegraft.io/kubegraft/internal/host"

// GuestOf returns what the host would call.
func GuestOf[C any](plugin Plugin[C]) host.Guest { return &guest[C]{Plugin: plugin} }
