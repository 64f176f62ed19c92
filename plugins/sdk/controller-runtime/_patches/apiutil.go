package apiutil

import (
	"net/http"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
)

var Adapter func(*rest.Config, *http.Client, func(*rest.Config, *http.Client) (meta.RESTMapper, error)) (meta.RESTMapper, error)

func NewDynamicRESTMapper(config *rest.Config, client *http.Client) (meta.RESTMapper, error) {
	return Adapter(config, client, unadaptedNewDynamicRESTMapper)
}
