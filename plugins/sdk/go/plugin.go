package kubegraft

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
	"kubegraft.io/kubegraft/internal/schema"
)

// Plugin is what a program tells the host about itself. C is the type of its config: a struct with json
// tags, or [NoConfig].
//
// The host checks a config against a schema derived from C, and refuses a key that C lacks. A field may
// also have the tags description:"...", required:"true" and, for a string, enum:"a,b".
type Plugin[C any] struct {
	Name, Version string
	// Description says what the plugin does, in a sentence.
	Description string
	// CRDs are the CustomResourceDefinitions that it brings, as YAML.
	CRDs []string
	// Defaults holds the values of the keys that a config leaves out.
	Defaults C
	// Describe checks a config and returns the manifest for it. The namespace is the plugin's own. It also
	// runs in each new instance, to find the handlers, so it should do nothing else.
	Describe func(config C, namespace string) (Manifest, error)
}

// Register makes the program a plugin. Call it from func init: func main must exist, and never runs.
func Register[C any](plugin Plugin[C]) { serve(&guest[C]{Plugin: plugin}) }

// guest answers the host's calls. An instance serves one revision, so it keeps the manifest.
type guest[C any] struct {
	Plugin[C]
	manifest Manifest
}

func (g *guest[C]) Info() []byte {
	configSchema, err := schema.Of(g.Defaults)
	if err != nil {
		panic(fmt.Errorf("the config's type: %w", err))
	}
	return jsontree.Encode(jsontree.Object{
		"name":         g.Name,
		"version":      g.Version,
		"description":  g.Description,
		"configSchema": configSchema,
		"crds":         append([]string{}, g.CRDs...),
	})
}

func (g *guest[C]) describe(document []byte, namespace string) (Manifest, error) {
	if g.Plugin.Describe == nil {
		return Manifest{}, errors.New("the plugin has no Describe function; give it one")
	}
	config, err := withDefaults(g.Defaults, document)
	if err != nil {
		return Manifest{}, err
	}
	return g.Plugin.Describe(config, namespace)
}

func (g *guest[C]) Describe(config []byte, namespace string) ([]byte, error) {
	manifest, err := g.describe(config, namespace)
	if err == nil {
		err = manifest.Validate()
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(manifest.document())
}

func (g *guest[C]) Configure(config []byte, namespace string) *host.Failure {
	var err error
	g.manifest, err = g.describe(config, namespace)
	return failure(err)
}

func (g *guest[C]) Start(ctx context.Context) *host.Failure {
	if g.manifest.Start == nil {
		return nil
	}
	return failure(g.manifest.Start(ctx))
}

func (g *guest[C]) Reconcile(ctx context.Context, name string, key host.Key) (host.Outcome, *host.Failure) {
	for _, controller := range g.manifest.Controllers {
		if controller.Name == name {
			result, err := controller.Reconcile(ctx, Key(key))
			return host.Outcome(result), failure(err)
		}
	}
	return host.Outcome{}, failure(fmt.Errorf("the manifest has no controller %q", name))
}

func (g *guest[C]) Route(ctx context.Context, name string, cause uint32, before, after []byte) ([]host.Key, *host.Failure) {
	for _, watch := range g.manifest.watches() {
		if watch.Map.route != nil && watch.Map.document.Name == name {
			keys, err := watch.Map.route(ctx, causes[cause], before, after)
			routed := make([]host.Key, len(keys))
			for i, key := range keys {
				routed[i] = host.Key(key)
			}
			return routed, failure(err)
		}
	}
	return nil, failure(fmt.Errorf("the manifest has no router %q", name))
}

func (g *guest[C]) Admit(ctx context.Context, name string, request []byte) ([]byte, *host.Failure) {
	for _, webhook := range g.manifest.Webhooks {
		if webhook.Name == name {
			answer, err := webhook.Admit(ctx, request)
			return answer, failure(err)
		}
	}
	return nil, failure(fmt.Errorf("the manifest has no webhook %q", name))
}

func (g *guest[C]) Convert(ctx context.Context, objects [][]byte, apiVersion string) ([][]byte, *host.Failure) {
	converted := make([][]byte, len(objects))
	for i, object := range objects {
		var err error
		if converted[i], err = g.manifest.Convert(ctx, object, apiVersion); err != nil {
			return nil, failure(err)
		}
	}
	return converted, nil
}

func failure(err error) *host.Failure {
	if err == nil {
		return nil
	}
	return &host.Failure{Message: err.Error(), Terminal: IsTerminal(err)}
}

// PluginName returns the name that the plugin runs under: that of its Plugin object, or of its file.
func PluginName(ctx context.Context) string { return host.From(ctx).PluginName() }
