package controllerruntime

import (
	"context"
	"fmt"
	"os"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"kubegraft.io/kubegraft/internal/host"
)

// runnablesController has one key, whose reconciles give the Runnables and all timers their turn.
const runnablesController = "runnables"

// runnablesWatchedFor is how long `start` waits to see what the Runnables do first.
const runnablesWatchedFor = 200 * time.Millisecond

var runnablesKey = host.Key{Name: "timers"}

type runnables struct {
	// needsTurn says that something waits to be started, for the election, or to export metrics.
	needsTurn bool
	// due is the time for which the key is queued, or 0.
	due int64
}

// startWhen runs a Runnable from the moment that ready is closed.
func (o *operator) startWhen(ready chan struct{}, ctx context.Context, runnable manager.Runnable, site string) {
	go func() {
		<-ready
		if err := runnable.Start(ctx); err != nil {
			// A manager stops on this, and its process ends.
			hostLog.Error(fmt.Sprintf("what was added to the manager at %s has failed: %v", site, err))
			os.Exit(1)
		}
	}()
}

func (o *operator) lead() {
	closeOnce(o.standby)
	closeOnce(o.elected)
	o.runnables.needsTurn = false
}

// runTimers is a reconcile of runnablesKey. After a crash it also stands in for `start`.
// It fails once the operator has tried what cannot work, so that the Plugin's status says so.
func (o *operator) runTimers(ctx context.Context) *host.Failure {
	o.runnables.due = 0
	o.during(ctx, func() {
		runUntilBlocked(time.Second)
		o.lead()
		if o.exporter.isDue {
			// It takes a dump of all stacks, so it is done only this often. The result is in `refused`.
			_ = o.refusals()
		}
		o.exporter.exportIfDue(o.call)
	})
	if len(o.setup.refused) > 0 {
		return &host.Failure{Message: o.setup.refused[0], Terminal: true}
	}
	return nil
}

// schedule queues the key for when a goroutine will next have something to do.
func (r *runnables) schedule(call *call, isIdle bool) {
	now := nanotime()
	due, ok := nextTimer()
	if r.needsTurn || !isIdle {
		due, ok = now, true
	}
	// Beside a canary, the other revision may have been given the key that was due.
	if ok && (r.due < now || due < r.due) {
		r.due = due
		call.Enqueue(runnablesController, runnablesKey, time.Duration(max(due-now, 0)))
	}
}
