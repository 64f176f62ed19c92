//go:build !before_client_go_36

package controllerruntime

import toolscache "k8s.io/client-go/tools/cache"

// synced is done from the start, since the host makes no call before its watches have synced.
type synced struct{}

func (synced) Name() string          { return "the host's cache" }
func (synced) Done() <-chan struct{} { return plugin.managerStarted }

func (informerView) HasSyncedChecker() toolscache.DoneChecker  { return synced{} }
func (*registration) HasSyncedChecker() toolscache.DoneChecker { return synced{} }
