package controllerruntime

import (
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/wasm"
)

func serve(guest host.Guest) { wasm.Serve(guest) }
