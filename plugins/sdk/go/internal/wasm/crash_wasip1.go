package wasm

import (
	"fmt"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/logs"
)

// crashOnPanic must be deferred. It logs a panic as one entry, where the runtime would print many
// lines, and traps so that the host counts a crash and never reuses the instance.
func crashOnPanic() {
	if cause := recover(); cause != nil {
		log(logs.Error, fmt.Sprint("panic: ", cause), []host.Pair{{Name: "backtrace", Value: logs.Backtrace()}})
		trap()
	}
}

func trap()
