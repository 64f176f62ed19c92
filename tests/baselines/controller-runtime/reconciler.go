package main

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const finalizer = "example.kubegraft.io/config-map"

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.Get(ctx, request.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !widget.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, r.finalize(ctx, &widget)
	}
	if !controllerutil.ContainsFinalizer(&widget, finalizer) {
		patch := lockedPatch(&widget)
		controllerutil.AddFinalizer(&widget, finalizer)
		if err := r.Patch(ctx, &widget, patch); err != nil {
			return ctrl.Result{}, err
		}
	}
	failure := r.syncConfigMap(ctx, &widget)
	return ctrl.Result{}, errors.Join(failure, r.report(ctx, &widget, failure))
}

// syncConfigMap compares by hand, which is cheaper than the deep copy and the reflection of CreateOrUpdate.
func (r reconciler) syncConfigMap(ctx context.Context, widget *Widget) error {
	var configMap corev1.ConfigMap
	err := r.Get(ctx, client.ObjectKeyFromObject(widget), &configMap)
	switch {
	case apierrors.IsNotFound(err):
		configMap.Namespace, configMap.Name, configMap.Data = widget.Namespace, widget.Name, widget.Spec.Data
		if err := controllerutil.SetControllerReference(widget, &configMap, r.Scheme()); err != nil {
			return err
		}
		return r.Create(ctx, &configMap)
	case err != nil:
		return err
	case !metav1.IsControlledBy(&configMap, widget):
		return fmt.Errorf("ConfigMap %s is not this Widget's; remove one", client.ObjectKeyFromObject(widget))
	case maps.Equal(configMap.Data, widget.Spec.Data):
		return nil
	}
	configMap.Data = widget.Spec.Data
	return r.Update(ctx, &configMap)
}

func (r reconciler) report(ctx context.Context, widget *Widget, failure error) error {
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Synced"}
	if failure != nil {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "SyncFailed", failure.Error()
	}
	ready.ObservedGeneration = widget.Generation
	before := widget.DeepCopy()
	widget.Status.ObservedGeneration = widget.Generation
	if !meta.SetStatusCondition(&widget.Status.Conditions, ready) {
		return nil
	}
	return r.Status().Patch(ctx, widget, client.MergeFrom(before))
}

func (r reconciler) finalize(ctx context.Context, widget *Widget) error {
	var configMap corev1.ConfigMap
	err := r.Get(ctx, client.ObjectKeyFromObject(widget), &configMap)
	if err == nil && metav1.IsControlledBy(&configMap, widget) && !controllerutil.ContainsFinalizer(widget, "orphan") {
		err = r.Delete(ctx, &configMap, client.Preconditions{UID: &configMap.UID})
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	patch := lockedPatch(widget)
	if !controllerutil.RemoveFinalizer(widget, finalizer) {
		return nil
	}
	return client.IgnoreNotFound(r.Patch(ctx, widget, patch))
}

// lockedPatch is for the finalizers, since a merge patch replaces a list whole.
func lockedPatch(widget *Widget) client.Patch {
	return client.MergeFromWithOptions(widget.DeepCopy(), client.MergeFromWithOptimisticLock{})
}
