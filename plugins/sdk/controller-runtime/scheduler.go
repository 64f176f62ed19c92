package controllerruntime

import (
	"math"
	_ "os/signal"
	"runtime"
	"runtime/metrics"
	"time"
	// The sandbox has no zoneinfo files.
	_ "time/tzdata"
	_ "unsafe"
)

// This file holds all that reaches into Go's runtime. The build passes -checklinkname=0, and fails if a name is gone.

//go:linkname timeSleepUntil runtime.timeSleepUntil
func timeSleepUntil() int64

//go:linkname nanotime runtime.nanotime
func nanotime() int64

//go:linkname watchSignalLoop os/signal.watchSignalLoop
var watchSignalLoop func()

// No signal ever comes, and under WASI the goroutine that waits for one spins.
func init() { watchSignalLoop = nil }

var runnableGoroutines = []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}

// runUntilBlocked returns false if some other goroutine can still run after the limit.
func runUntilBlocked(limit time.Duration) bool {
	for began := time.Now(); time.Since(began) < limit; {
		runtime.Gosched()
		if metrics.Read(runnableGoroutines); runnableGoroutines[0].Value.Uint64() == 0 {
			return true
		}
	}
	return false
}

// nextTimer returns when the first of the program's timers fires, on the clock of nanotime.
func nextTimer() (due int64, ok bool) {
	due = timeSleepUntil()
	return due, due != math.MaxInt64
}
