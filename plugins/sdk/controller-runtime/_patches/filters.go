// Package filters is never called, since no metrics server runs. The real one would be two fifths of the module.
package filters

import (
	"net/http"

	"k8s.io/client-go/rest"

	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func WithAuthenticationAndAuthorization(*rest.Config, *http.Client) (server.Filter, error) {
	return nil, nil
}
