//go:build !wasip1

package manager

import "kubegraft.io/kubegraft/internal/host"

func of(fake host.Host) any { return fake }
