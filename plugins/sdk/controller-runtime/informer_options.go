//go:build !before_client_go_33

package controllerruntime

import toolscache "k8s.io/client-go/tools/cache"

func (v informerView) AddEventHandlerWithOptions(
	handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions,
) (toolscache.ResourceEventHandlerRegistration, error) {
	if options.ResyncPeriod != nil {
		return v.AddEventHandlerWithResyncPeriod(handler, *options.ResyncPeriod)
	}
	return v.AddEventHandler(handler)
}
