package controllerruntime

import (
	"context"
	"sync"
	"time"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/manager"
)

// call is one call from the host. Every goroutine's requests go through it, whatever context they have.
type call struct {
	host.Host
	host.Manager
	isWebhook bool
	// documents keeps discovery for one call only, so that a replay in a fresh instance asks what the call asked.
	documents sync.Map
}

// during runs work, and then whatever other goroutines can run.
func (o *operator) during(ctx context.Context, work func()) {
	o.call = &call{Host: host.From(ctx).Host, Manager: manager.Whole(ctx)}
	shared.Lock()
	o.callBegun.Broadcast()
	shared.Unlock()
	work()
	isIdle := runUntilBlocked(time.Second)
	o.runnables.schedule(o.call, isIdle)
	o.call = nil
}

// currentCall waits until the host can be asked something.
func (o *operator) currentCall(what string) *call {
	if !o.setup.isDone {
		// It must not run in an instance that is only there to describe, or for one dry run.
		addOnce(&o.setup.blocked, what+" at "+callSite())
		<-o.standby
	}
	shared.Lock()
	defer shared.Unlock()
	for o.call == nil {
		o.callBegun.Wait()
	}
	return o.call
}
