package main

import (
	"context"
	"errors"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type samples struct{ client.Client }

func setUpWebhooks(mgr ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(mgr, &corev1.ConfigMap{}).WithDefaulter(samples{}).WithValidator(samples{mgr.GetClient()}).Complete()
}

func (samples) Default(_ context.Context, sample *corev1.ConfigMap) error {
	sample.Labels["defaulted"] = "true"
	return nil
}

func (s samples) ValidateCreate(ctx context.Context, sample *corev1.ConfigMap) (admission.Warnings, error) {
	if user := sample.Data["user"]; user != "" {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user}}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets"}
		if err := s.Create(ctx, review); err != nil || review.Status.Allowed {
			return nil, err
		}
		return nil, errors.New(user + " may not read Secrets")
	}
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
