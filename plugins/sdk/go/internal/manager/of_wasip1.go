package manager

import (
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/wasm"
)

func of(host.Host) any { return wasm.Manager{} }
