// The webhooks of plugins/examples/gadget, in Go and without its controller.
package main

import (
	_ "embed"

	"kubegraft.io/kubegraft"
)

// crd is a copy of the example's, since go:embed follows no link.
//
//go:embed gadgets.yaml
var crd string

type config struct {
	DefaultPort int32 `json:"defaultPort" description:"The port of a Gadget that names none."`
	MaxReplicas int32 `json:"maxReplicas" description:"The most replicas that a Gadget may have."`
	Reuse       bool  `json:"reuse" description:"Whether an instance serves many calls."`
}

var defaults = config{DefaultPort: 8080, MaxReplicas: 10}

func init() {
	kubegraft.Register(kubegraft.Plugin[config]{
		Name: "gadget", Version: "0.1.0", CRDs: []string{crd}, Defaults: defaults, Describe: describe,
	})
}

func main() {}

func describe(config config, _ string) (kubegraft.Manifest, error) {
	return kubegraft.Manifest{
		Webhooks: []kubegraft.Webhook{
			{Name: "default", Handler: gadgets.Defaulter(config.setDefaults)},
			{
				Name:       "validate",
				Handler:    gadgets.Validator(config.validate),
				Operations: []kubegraft.Operation{kubegraft.Create, kubegraft.Update, kubegraft.Delete},
			},
		},
		Conversions:    []kubegraft.Conversion{gadgets.Hub(kubegraft.NewSpoke(gadgetsV1, toHub, fromHub))},
		Rules:          []kubegraft.Rule{gadgets.Allow("get")},
		ReuseInstances: config.Reuse,
	}, nil
}
