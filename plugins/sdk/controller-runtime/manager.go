package controllerruntime

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// adaptedManager has a real manager make the client, the cache and the recorders, and never starts it.
type adaptedManager struct {
	manager.Manager
	ctx     context.Context
	servers []webhook.Server
	// lease is the name of the one that the native program would hold, if any.
	lease string
}

// NewManager takes the place of manager.New, which is original.
func NewManager(
	config *rest.Config, options manager.Options, original func(*rest.Config, manager.Options) (manager.Manager, error),
) (manager.Manager, error) {
	if plugin.manager != nil {
		return nil, plugin.refuse("it makes a second manager at %s, and a plugin has one", callSite())
	}
	if config == nil || !isHome(config) {
		return nil, plugin.refuse("its manager at %s is for a cluster of its own; leave --kubeconfig out of its args", callSite())
	}
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeJSON
	var lease string
	if options.LeaderElection {
		lease = options.LeaderElectionID
	}
	options.LeaderElection, options.LeaderElectionConfig = false, nil
	options.HealthProbeBindAddress, options.PprofBindAddress, options.Metrics.BindAddress = "0", "0", "0"
	for _, path := range slices.Sorted(maps.Keys(options.Metrics.ExtraHandlers)) {
		noteExtraHandler(path)
	}
	if options.Logger.GetSink() != nil {
		options.Logger = Logger(options.Logger)
	}
	inner, err := original(config, options)
	if err != nil {
		return nil, err
	}
	plugin.manager = &adaptedManager{Manager: inner, ctx: context.Background(), servers: []webhook.Server{inner.GetWebhookServer()}}
	plugin.manager.lease = lease
	if options.BaseContext != nil {
		plugin.manager.ctx = options.BaseContext()
	}
	return plugin.manager, nil
}

func (m *adaptedManager) Add(runnable manager.Runnable) error {
	site := callSite()
	switch runnable := runnable.(type) {
	case *certwatcher.CertWatcher:
		return nil
	case webhook.Server:
		m.servers = append(m.servers, runnable)
		return nil
	case cache.Cache, interface{ GetCache() cache.Cache }:
		plugin.startWhen(plugin.managerStarted, m.ctx, runnable, site)
		return nil
	case *manager.Server:
		return plugin.refuse("it adds an HTTP server at %s, where nothing can reach it; turn that off with its args", site)
	}
	if plugin.addController(runnable, site) {
		return nil
	}
	ctx, ready, where := m.ctx, plugin.elected, "on the leader"
	if !needsLeader(runnable) {
		ctx = context.WithValue(ctx, everyReplicaKey{}, true)
		ready, where = plugin.standby, "on the leader, and in each instance that answers webhooks"
	}
	if !plugin.setup.isDone {
		plugin.note("the Runnable from %s runs %s", site, where)
	}
	plugin.runnables.needsTurn = !isClosed(plugin.elected)
	plugin.startWhen(ready, ctx, runnable, site)
	return nil
}

// everyReplicaKey marks the context of a Runnable that needs no leader.
type everyReplicaKey struct{}

func needsLeader(runnable manager.Runnable) bool {
	it, ok := runnable.(manager.LeaderElectionRunnable)
	return !ok || it.NeedLeaderElection()
}

func (m *adaptedManager) AddMetricsServerExtraHandler(path string, _ http.Handler) error {
	noteExtraHandler(path)
	return nil
}

func noteExtraHandler(path string) {
	plugin.note("its handler at %s is left out, with the rest of its metrics server", path)
}

func (m *adaptedManager) Elected() <-chan struct{} {
	plugin.runnables.needsTurn = !isClosed(plugin.elected)
	return plugin.elected
}

// Start lasts as long as the instance does.
func (m *adaptedManager) Start(ctx context.Context) error {
	plugin.startWhen(plugin.managerStarted, m.ctx, m.GetCache(), callSite())
	closeOnce(plugin.managerStarted)
	<-ctx.Done()
	return nil
}
