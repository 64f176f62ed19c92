package controllerruntime

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"kubegraft.io/kubegraft/internal/host"
)

// shared guards the maps and slices that several goroutines add to. An instance has one thread, but any allocation may
// switch goroutines. Nothing blocks while it is held.
var shared sync.Mutex

// plugin is the one operator of this program.
var plugin = &operator{
	managerStarted: make(chan struct{}),
	standby:        make(chan struct{}),
	elected:        make(chan struct{}),
	setup:          setup{reads: map[string]read{}},
	watches:        map[string]*watch{},
	callBegun:      sync.NewCond(&shared),
}

type operator struct {
	main    func()
	project project
	config  config

	// call is nil while the host has control.
	call *call
	// callBegun wakes the goroutines that wait for a call.
	callBegun *sync.Cond

	setup   setup
	manager *adaptedManager
	// These are closed in turn: when main has called Start, when the Runnables that need no leader may run, and when
	// the others may.
	managerStarted, standby, elected chan struct{}

	controllers []*controller
	watches     map[string]*watch
	runnables   runnables
	exporter    exporter
}

// Register makes a plugin of a program. The build calls it from an init function that it adds to package main.
func Register(main func(), projectJSON []byte) {
	plugin.main = main
	if err := json.Unmarshal(projectJSON, &plugin.project); err != nil {
		panic(err)
	}
	serve(plugin)
}

func (o *operator) Info() []byte { return o.project.Info }

func (o *operator) Describe(config []byte, _ string) ([]byte, error) {
	if err := json.Unmarshal(config, &o.config); err != nil {
		return nil, err
	}
	if err := o.setUp(); err != nil && !errors.Is(err, errNeedsDiscovery) {
		return nil, err
	}
	return json.Marshal(o.manifest())
}

func (o *operator) Configure(config []byte, _ string) *host.Failure {
	if err := errors.Join(json.Unmarshal(config, &o.config), o.setUp()); err != nil {
		return &host.Failure{Message: err.Error(), Terminal: true}
	}
	return nil
}

// Start shows at load time whether the Runnables can run.
func (o *operator) Start(ctx context.Context) *host.Failure {
	o.exporter.arm()
	o.during(ctx, func() {
		hasRunnables := o.runnables.needsTurn
		if o.lead(); hasRunnables {
			time.Sleep(runnablesWatchedFor)
		}
	})
	if err := o.refusals(); err != nil {
		return &host.Failure{Message: err.Error(), Terminal: true}
	}
	return nil
}

func (o *operator) Reconcile(ctx context.Context, name string, key host.Key) (outcome host.Outcome, failure *host.Failure) {
	if name == runnablesController {
		return outcome, o.runTimers(ctx)
	}
	o.exporter.arm()
	failure = &host.Failure{Message: "it has no controller " + name, Terminal: true}
	for _, controller := range o.controllers {
		if controller.name == name {
			request := reconcile.Request{NamespacedName: types.NamespacedName(key)}
			o.during(ctx, func() { outcome, failure = controller.reconcile(request) })
		}
	}
	return outcome, failure
}

func (o *operator) Route(ctx context.Context, name string, cause uint32, before, after []byte) ([]host.Key, *host.Failure) {
	// An instance that has since crashed may have added the watch.
	shared.Lock()
	watch, ok := o.watches[name]
	shared.Unlock()
	if !ok {
		return nil, nil
	}
	var keys []host.Key
	var err error
	o.during(ctx, func() { keys, err = watch.route(cause, before, after) })
	if err != nil {
		return nil, &host.Failure{Message: err.Error(), Terminal: true}
	}
	return keys, nil
}

func isClosed(channel chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func closeOnce(channel chan struct{}) {
	if !isClosed(channel) {
		close(channel)
	}
}
