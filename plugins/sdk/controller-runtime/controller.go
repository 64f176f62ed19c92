package controllerruntime

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type rateLimiter = workqueue.TypedRateLimiter[reconcile.Request]

// controller is one of controller-runtime's own, whose queue is the host's.
type controller struct {
	queue
	site     string
	runnable manager.Runnable
	// primary is the kind whose objects are queued under their own names, if there is one.
	primary schema.GroupVersionKind
}

type controllerKey struct{}

var notInName = regexp.MustCompile(`[^a-z0-9_.-]+`)

// addController returns false for any other Runnable, and for a controller that must keep a queue of its own. The type
// is internal to controller-runtime, so its fields are reached by reflection.
func (o *operator) addController(runnable manager.Runnable, site string) bool {
	fields := reflect.Indirect(reflect.ValueOf(runnable))
	if fields.Type().PkgPath() != "sigs.k8s.io/controller-runtime/pkg/internal/controller" {
		return false
	}
	name := fields.FieldByName("Name").String()
	reconciler, takesKeys := fields.FieldByName("Do").Addr().Interface().(*reconcile.Reconciler)
	if !takesKeys || o.setup.isDone {
		why := "is added late"
		if !takesKeys {
			why = "has requests of its own type"
		}
		o.note("the controller %s from %s %s, so it keeps its own queue, and `why`, `diff` and `replay` do not cover it",
			name, site, why)
		return false
	}
	c := &controller{site: site, runnable: runnable}
	shared.Lock()
	c.queue = queue{name: o.unusedName(name), work: make(chan reconcile.Request), requeues: map[reconcile.Request]time.Time{}}
	o.controllers = append(o.controllers, c)
	shared.Unlock()
	c.limiter = fields.FieldByName("RateLimiter").Interface().(rateLimiter)
	c.hasOwnLimiter = !isDefault(c.limiter)
	if c.hasOwnLimiter {
		o.note("the controller %s has a rate limiter of its own, and a failed key is retried when that or the host's "+
			"backoff says so, whichever is first", c.name)
	}
	*reconciler = c.observing(*reconciler)
	newQueue := func(string, rateLimiter) workqueue.TypedRateLimitingInterface[reconcile.Request] { return &c.queue }
	fields.FieldByName("NewQueue").Set(reflect.ValueOf(newQueue))
	return true
}

func (o *operator) unusedName(wanted string) string {
	base := notInName.ReplaceAllString(strings.ToLower(wanted), "-")
	base = base[:min(len(base), 59)]
	for name, number := base, 2; ; name, number = fmt.Sprint(base, "-", number), number+1 {
		isTaken := slices.ContainsFunc(o.controllers, func(other *controller) bool { return other.name == name })
		if !isTaken && name != runnablesController && name != informersController {
			return name
		}
	}
}

// isDefault reports whether a limiter backs off as the host does, from 5 ms to 1000 s.
func isDefault(limiter rateLimiter) bool {
	var probe reconcile.Request
	defer limiter.Forget(probe)
	for failures := range 19 {
		if limiter.When(probe) != min(5*time.Millisecond<<failures, 1000*time.Second) {
			return false
		}
	}
	return true
}

// start has its sources register with their informers, which learn from the context whose they are.
func (c *controller) start() {
	c.primary = c.findPrimary()
	ctx := context.WithValue(plugin.manager.ctx, controllerKey{}, c)
	plugin.startWhen(plugin.managerStarted, ctx, c.runnable, c.site)
}

func (c *controller) findPrimary() (none schema.GroupVersionKind) {
	field := reflect.ValueOf(c.runnable).Elem().FieldByName("startWatches")
	sources := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
	for index := range sources.Len() {
		source := reflect.Indirect(sources.Index(index).Elem())
		if source.Kind() != reflect.Struct || source.Type().PkgPath() != "sigs.k8s.io/controller-runtime/pkg/internal/source" {
			continue
		}
		handler := fmt.Sprintf("%T", source.FieldByName("Handler").Interface())
		object, ok := source.FieldByName("Type").Interface().(client.Object)
		if ok && strings.Contains(handler, "EnqueueRequestForObject") {
			kind, _ := apiutil.GVKForObject(object, plugin.manager.GetScheme())
			return kind
		}
	}
	return none
}
