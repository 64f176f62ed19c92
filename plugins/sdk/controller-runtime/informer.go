package controllerruntime

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"kubegraft.io/kubegraft/internal/host"
)

// defaultSyncPeriod is controller-runtime's.
var defaultSyncPeriod = 10 * time.Hour

// informer holds no object. It knows how the operator wants one kind's objects decoded and indexed.
type informer struct {
	informerKey
	cache     *hostCache
	indexes   map[string]index
	isStopped bool
}

// informerView is an informer as one controller's source has it. The controller is nil for any other user.
type informerView struct {
	*informer
	controller       *controller
	isOnEveryReplica bool
}

// registration is one event handler of one informer.
type registration struct {
	informer *informer
	handler  toolscache.ResourceEventHandler
	// seen lets the handler be told of an object once, although the host may list it again.
	seen map[types.UID]seenObject
	// recent holds the last few versions that were routed. When the host merges a burst of one object's events into a
	// `listed` one, the version before that is among them.
	recent    []version
	isRemoved bool
	// resyncs counts the periods that have passed.
	resyncs int
}

// recentVersions is twice the number of objects whose events the host routes in turn.
const recentVersions = 8

type version struct {
	uid      types.UID
	document []byte
}

type seenObject struct {
	resourceVersion string
	resyncs         int
}

func (v informerView) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	period := v.cache.options.SyncPeriod
	// Only later versions of controller-runtime have one for each kind.
	if own := reflect.ValueOf(v.cache.config).FieldByName("SyncPeriod"); own.IsValid() {
		period = cmp.Or(own.Interface().(*time.Duration), period)
	}
	return v.AddEventHandlerWithResyncPeriod(handler, *cmp.Or(period, &defaultSyncPeriod))
}

func (v informerView) AddEventHandlerWithResyncPeriod(
	handler toolscache.ResourceEventHandler, period time.Duration,
) (toolscache.ResourceEventHandlerRegistration, error) {
	added := &registration{informer: v.informer, handler: handler, seen: map[types.UID]seenObject{}}
	watch := v.watchFor(v.controller)
	shared.Lock()
	watch.registrations = append(watch.registrations, added)
	shared.Unlock()
	if v.controller == nil && !plugin.setup.isDone {
		watch.site = callSite()
	}
	if period > 0 {
		go added.resyncEvery(max(period, time.Second), watch)
	}
	if !plugin.setup.isDone {
		return added, nil
	}
	if v.isOnEveryReplica {
		plugin.refuseIfWebhooksNeed("an event handler", callSite())
	}
	watch.Optional = true
	// As an informer does, it waits for an API server that is down.
	for {
		var refusal *host.Error
		if err := watch.routeAll(); err == nil {
			return added, nil
		} else if errors.As(err, &refusal) && refusal.Code >= 400 && refusal.Code < 500 {
			return nil, plugin.refuse("it cannot watch %s from %s: %v", v.kind.Kind, callSite(), err)
		}
		time.Sleep(time.Second)
	}
}

func (r *registration) resyncEvery(period time.Duration, watch *watch) {
	for time.Sleep(period); !r.isRemoved && !r.informer.isStopped; time.Sleep(period) {
		r.resyncs++
		if err := watch.routeAll(); err != nil {
			hostLog.Error("cannot resync a watch", "kind", watch.Kind, "error", err)
		}
	}
}

func (v informerView) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	if added, ok := handle.(*registration); ok {
		added.isRemoved, added.seen = true, nil
	}
	return nil
}

// AddIndexers serves a cache that wraps this one, and indexes as controller-runtime's own does. Nothing else can read
// an informer's indexes.
func (v informerView) AddIndexers(indexers toolscache.Indexers) error {
	for name, indexer := range indexers {
		extract := func(object client.Object) (values []string) {
			keys, _ := indexer(object)
			for _, key := range keys {
				_, value, _ := strings.Cut(key, "/")
				values = append(values, value)
			}
			return values
		}
		if err := v.addIndex(strings.TrimPrefix(name, "field:"), extract); err != nil {
			return err
		}
	}
	return nil
}

func (v informerView) HasSynced() bool  { return isClosed(plugin.managerStarted) }
func (v informerView) IsStopped() bool  { return v.isStopped }
func (r *registration) HasSynced() bool { return isClosed(plugin.managerStarted) }

// The causes of an event, in the order of the WIT's enum.
const (
	listed uint32 = iota
	_
	changed
	deleted
)

func (r *registration) handle(cause uint32, before, after []byte) error {
	if r.isRemoved || r.informer.isStopped {
		return nil
	}
	latest := after
	if cause == deleted {
		latest = before
	}
	object, err := r.informer.decode(latest)
	if err != nil {
		return err
	}
	seen, isKnown := r.seen[object.GetUID()]
	r.seen[object.GetUID()] = seenObject{object.GetResourceVersion(), r.resyncs}
	if at := slices.IndexFunc(r.recent, func(it version) bool { return it.uid == object.GetUID() }); at >= 0 && cause == listed {
		before = r.recent[at].document
	}
	if cause == changed {
		r.recent = slices.Insert(r.recent[:min(len(r.recent), recentVersions-1)], 0, version{object.GetUID(), after})
	}
	switch {
	case cause == deleted:
		delete(r.seen, object.GetUID())
		r.handler.OnDelete(object)
	case isKnown && seen.resourceVersion == object.GetResourceVersion():
		if seen.resyncs != r.resyncs {
			r.handler.OnUpdate(object, object)
		}
	case isKnown && before != nil:
		old, err := r.informer.decode(before)
		if err != nil {
			return err
		}
		r.handler.OnUpdate(old, object)
	default:
		// With no old version to compare, a predicate could drop an update that matters.
		r.handler.OnAdd(object, cause == listed && !isKnown)
	}
	return nil
}

func mustJSON(value any) []byte {
	document, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return document
}
