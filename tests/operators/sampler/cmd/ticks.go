package main

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// setUpTicks has a ticker feed a channel, and that a controller with no kind of its own. Each tick becomes a ConfigMap.
func setUpTicks(mgr ctrl.Manager) error {
	ticks := make(chan event.GenericEvent)
	err := mgr.Add(manager.RunnableFunc(func(context.Context) error {
		ticker := time.NewTicker(200 * time.Millisecond)
		defer ticker.Stop()
		for number := range 3 {
			<-ticker.C
			name := metav1.ObjectMeta{Namespace: *namespace, Name: "tick-" + strconv.Itoa(number)}
			ticks <- event.GenericEvent{Object: &corev1.ConfigMap{ObjectMeta: name}}
		}
		return nil
	}))
	if err != nil {
		return err
	}
	write := func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, mgr.GetClient().Apply(ctx, applyv1.ConfigMap(request.Name, request.Namespace), client.FieldOwner("ticks"))
	}
	return ctrl.NewControllerManagedBy(mgr).Named("ticks").
		WatchesRawSource(source.Channel(ticks, &handler.EnqueueRequestForObject{})).Complete(reconcile.Func(write))
}
