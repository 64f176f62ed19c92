package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type samples struct{}

func setUpWebhooks(mgr ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(mgr, &corev1.ConfigMap{}).WithDefaulter(samples{}).WithValidator(samples{}).Complete()
}

func (samples) Default(_ context.Context, sample *corev1.ConfigMap) error {
	sample.Labels["defaulted"] = "true"
	return nil
}

func (samples) ValidateCreate(_ context.Context, sample *corev1.ConfigMap) (admission.Warnings, error) {
	if sample.Data["do"] != "be refused" {
		return nil, nil
	}
	problem := field.Invalid(field.NewPath("data", "do"), sample.Data["do"], "it asked for it")
	return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "ConfigMap"}, sample.Name, field.ErrorList{problem})
}

func (samples) ValidateUpdate(context.Context, *corev1.ConfigMap, *corev1.ConfigMap) (admission.Warnings, error) {
	return nil, nil
}

func (samples) ValidateDelete(context.Context, *corev1.ConfigMap) (admission.Warnings, error) {
	return nil, nil
}
