package manager

import "k8s.io/client-go/rest"

var Adapter func(*rest.Config, Options, func(*rest.Config, Options) (Manager, error)) (Manager, error)

func New(config *rest.Config, options Options) (Manager, error) {
	return Adapter(config, options, unadaptedNew)
}
