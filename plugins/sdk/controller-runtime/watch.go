package controllerruntime

import (
	"errors"
	"fmt"
	"hash/fnv"
	"strings"

	"kubegraft.io/kubegraft/internal/host"
)

// informersController has no keys. It holds the watches that are no controller's source.
const informersController = "informers"

// watch is one watch of the manifest, and the event handlers that it feeds.
type watch struct {
	APIVersion    string  `json:"apiVersion"`
	Kind          string  `json:"kind"`
	Namespace     string  `json:"namespace,omitempty"`
	LabelSelector string  `json:"labelSelector,omitempty"`
	FieldSelector string  `json:"fieldSelector,omitempty"`
	MetadataOnly  bool    `json:"metadataOnly,omitempty"`
	Optional      bool    `json:"optional,omitempty"`
	Map           mapping `json:"map"`
	// TrackReads stays false, or a read would wake a key past the operator's predicates.
	TrackReads bool `json:"trackReads"`

	controller    *controller
	registrations []*registration
	// site is where a handler was added that is no controller's.
	site string
}

type mapping struct {
	Type string `json:"type"`
	Name string `json:"name,omitempty"`
}

// watchFor names a watch by what it selects, so that every instance and every revision gives it the same name.
func (i *informer) watchFor(controller *controller) *watch {
	request, _ := i.request("")
	wanted := &watch{
		APIVersion:    request.Kind.APIVersion,
		Kind:          request.Kind.Name,
		Namespace:     request.Key.Namespace,
		LabelSelector: request.Options.LabelSelector,
		FieldSelector: request.Options.FieldSelector,
		MetadataOnly:  request.Options.MetadataOnly,
		controller:    controller,
	}
	hash := fnv.New64a()
	hash.Write(mustJSON([]any{wanted, wanted.controllerName()}))
	name := fmt.Sprintf("%.46s.%016x", strings.ToLower(wanted.Kind), hash.Sum64())
	wanted.Map = mapping{Type: "router", Name: name}
	shared.Lock()
	defer shared.Unlock()
	if plugin.watches[name] == nil {
		plugin.watches[name] = wanted
	}
	return plugin.watches[name]
}

func (w *watch) controllerName() string {
	if w.controller == nil {
		return informersController
	}
	return w.controller.name
}

// routeAll has the host route every object as listed, and start the watch if it is new.
func (w *watch) routeAll() error {
	return plugin.currentCall("to watch").Watch(w.controllerName(), mustJSON(w))
}

// route returns the keys that the handlers give to the watch's own controller. Any others are queued as they come.
func (w *watch) route(cause uint32, before, after []byte) (keys []host.Key, err error) {
	if w.controller != nil {
		w.controller.routed = &keys
		defer func() { w.controller.routed = nil }()
	}
	for _, registration := range w.registrations {
		err = errors.Join(err, registration.handle(cause, before, after))
	}
	return keys, err
}
