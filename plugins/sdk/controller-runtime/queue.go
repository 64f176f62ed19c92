package controllerruntime

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"kubegraft.io/kubegraft/internal/host"
)

// timerSlack is how near a time must be to count as now.
const timerSlack = 10 * time.Millisecond

// queue is what a controller's workers and event handlers see of the host's work queue.
type queue struct {
	name          string
	limiter       rateLimiter
	hasOwnLimiter bool
	hasWorkers    bool
	work          chan reconcile.Request
	// running is the reconcile that the host waits for.
	running *run
	// requeues holds when each key has asked to run again.
	requeues map[reconcile.Request]time.Time
	// routed gathers the keys for the event that the host is routing to this controller.
	routed *[]host.Key
}

// run learns the outcome of a reconcile from what the worker then does with the key.
type run struct {
	request     reconcile.Request
	hasReturned bool
	err         error
	outcome     host.Outcome
	done        chan struct{}
}

func (q *queue) reconcile(request reconcile.Request) (host.Outcome, *host.Failure) {
	run := &run{request: request, done: make(chan struct{})}
	q.running = run
	q.work <- request
	<-run.done
	q.keepRequeue(request, run.outcome.RequeueAfter)
	if run.err != nil {
		return host.Outcome{}, &host.Failure{Message: run.err.Error(), Terminal: !run.outcome.Requeue}
	}
	return run.outcome, nil
}

// keepRequeue keeps an earlier RequeueAfter that is still to come, as client-go's queue does. The host drops it when
// the key runs for another reason.
func (q *queue) keepRequeue(request reconcile.Request, after time.Duration) {
	left := time.Until(q.requeues[request])
	switch {
	case left > timerSlack && (after <= 0 || left < after):
		q.enqueue(request, left)
	case after > 0:
		q.requeues[request] = time.Now().Add(after)
	default:
		delete(q.requeues, request)
	}
}

// observing notes a reconciler's error, which a worker only logs.
func (q *queue) observing(reconciler reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
		run := q.running
		if run == nil || run.request != request {
			return reconciler.Reconcile(ctx, request)
		}
		defer func() {
			run.hasReturned, run.err = true, err
			if cause := recover(); cause != nil {
				run.err = panicError(cause)
				// The controller decides whether to recover.
				panic(cause)
			}
		}()
		return reconciler.Reconcile(ctx, request)
	})
}

func (q *queue) isEnding(request reconcile.Request) bool {
	return q.running != nil && q.running.hasReturned && q.running.request == request
}

func (q *queue) Get() (reconcile.Request, bool) {
	q.hasWorkers = true
	return <-q.work, false
}

func (q *queue) Done(reconcile.Request) {
	close(q.running.done)
	q.running = nil
}

func (q *queue) Add(request reconcile.Request) { q.enqueue(request, 0) }

func (q *queue) AddAfter(request reconcile.Request, delay time.Duration) {
	if q.isEnding(request) {
		q.running.outcome.RequeueAfter = delay
		return
	}
	q.enqueue(request, delay)
}

func (q *queue) AddRateLimited(request reconcile.Request) {
	isEnding := q.isEnding(request)
	if isEnding {
		q.running.outcome.Requeue = true
	}
	// When also counts the failure, for NumRequeues.
	if delay := q.limiter.When(request); q.hasOwnLimiter || !isEnding {
		q.enqueue(request, delay)
	}
}

func (q *queue) enqueue(request reconcile.Request, delay time.Duration) {
	key := host.Key(request.NamespacedName)
	switch {
	case q.routed != nil && delay <= 0:
		*q.routed = append(*q.routed, key)
	case !plugin.setup.isDone:
		// A source may add keys while it starts, and must not wait for a call.
		go func() { plugin.currentCall("to queue a key").Enqueue(q.name, key, delay) }()
	default:
		plugin.currentCall("to queue a key").Enqueue(q.name, key, delay)
	}
}

func (q *queue) Forget(request reconcile.Request)          { q.limiter.Forget(request) }
func (q *queue) NumRequeues(request reconcile.Request) int { return q.limiter.NumRequeues(request) }
func (q *queue) Len() int                                  { return 0 }
func (q *queue) ShutDown()                                 {}
func (q *queue) ShutDownWithDrain()                        {}
func (q *queue) ShuttingDown() bool                        { return false }
