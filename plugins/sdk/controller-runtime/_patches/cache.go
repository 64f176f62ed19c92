package cache

import "k8s.io/client-go/rest"

var Adapter func(*rest.Config, Options, Config, string) Cache

func newCache(restConfig *rest.Config, options Options) newCacheFunc {
	return func(config Config, namespace string) Cache {
		if adapted := Adapter(restConfig, options, config, namespace); adapted != nil {
			return adapted
		}
		return unadaptedNewCache(restConfig, options)(config, namespace)
	}
}
