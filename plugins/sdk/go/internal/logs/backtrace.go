package logs

import (
	"fmt"
	"runtime"
	"strings"
)

// Backtrace is for a deferred function to call during a panic. It has a line for each function from
// the one that panicked outwards, and leaves out the runtime and the bindings.
func Backtrace() string {
	callers := make([]uintptr, 64)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	var lines []string
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch {
		case frame.Function == "runtime.gopanic":
			lines = nil
		case !isPlumbing(frame.Function):
			lines = append(lines, fmt.Sprintf("%s (%s:%d)", frame.Function, frame.File, frame.Line))
		}
	}
	return strings.Join(lines, "\n")
}

func isPlumbing(function string) bool {
	return strings.HasPrefix(function, "runtime.") ||
		strings.HasPrefix(function, "kubegraft.io/kubegraft/internal/wasm.") ||
		strings.HasPrefix(function, "kubegraft:controller/")
}
