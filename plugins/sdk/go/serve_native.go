//go:build !wasip1

package kubegraft

import "kubegraft.io/kubegraft/internal/host"

// serve has no host to answer in a native build, where tests call the handlers themselves.
func serve(host.Guest) {}
