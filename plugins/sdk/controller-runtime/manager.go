package controllerruntime

import (
	"context"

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
		plugin.startWhen(plugin.managerStarted, m.ctx, runnable.(manager.Runnable), site)
		return nil
	case *manager.Server:
		return plugin.refuse("it adds an HTTP server at %s, where nothing can reach it; turn that off with its args", site)
	}
	if plugin.addController(runnable, site) {
		return nil
	}
	ready, where := plugin.elected, "on the leader"
	if it, ok := runnable.(manager.LeaderElectionRunnable); ok && !it.NeedLeaderElection() {
		ready, where = plugin.standby, "on the leader, and in each instance that answers webhooks"
	}
	if !plugin.setup.isDone {
		plugin.note("the Runnable from %s runs %s", site, where)
	}
	plugin.runnables.needsTurn = !isClosed(plugin.elected)
	plugin.startWhen(ready, m.ctx, runnable, site)
	return nil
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
