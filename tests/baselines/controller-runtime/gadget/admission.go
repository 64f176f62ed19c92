package main

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// The defaults of the plugin's config.
const (
	defaultPort = 8080
	maxReplicas = 10
)

type defaulter struct{}

// Default implements admission.Defaulter.
func (defaulter) Default(_ context.Context, gadget *Gadget) error {
	if gadget.Spec.Port == nil {
		gadget.Spec.Port = new(int32(defaultPort))
	}
	if gadget.Spec.Replicas == nil {
		gadget.Spec.Replicas = new(int32(1))
	}
	return nil
}

type validator struct{ client client.Reader }

// ValidateCreate implements admission.Validator.
func (v validator) ValidateCreate(ctx context.Context, gadget *Gadget) (admission.Warnings, error) {
	return v.validate(ctx, nil, gadget)
}

// ValidateUpdate implements admission.Validator.
func (v validator) ValidateUpdate(ctx context.Context, old, gadget *Gadget) (admission.Warnings, error) {
	return v.validate(ctx, old, gadget)
}

// ValidateDelete implements admission.Validator.
func (validator) ValidateDelete(_ context.Context, gadget *Gadget) (admission.Warnings, error) {
	if protected := gadget.Spec.Protected; protected != nil && *protected {
		return nil, errors.New("it is protected; unset spec.protected first")
	}
	return nil, nil
}

// validate takes a nil old for a new Gadget.
func (v validator) validate(ctx context.Context, old, gadget *Gadget) (warnings admission.Warnings, err error) {
	var problems field.ErrorList
	spec, path := gadget.Spec, field.NewPath("spec")
	if spec.Host == "" {
		problems = append(problems, field.Required(path.Child("host"), "give a host"))
	}
	if spec.Port != nil && (*spec.Port < 1 || *spec.Port > 65535) {
		problems = append(problems, field.Invalid(path.Child("port"), *spec.Port, "must be from 1 to 65535"))
	} else if spec.Port != nil && *spec.Port < 1024 {
		warnings = append(warnings, "spec.port: ports below 1024 need privileges")
	}
	if spec.Replicas != nil && (*spec.Replicas < 0 || *spec.Replicas > maxReplicas) {
		problems = append(problems, field.Invalid(path.Child("replicas"), *spec.Replicas, fmt.Sprintf("must be from 0 to %d", maxReplicas)))
	}
	if old != nil && old.Spec.Host != spec.Host {
		problems = append(problems, field.Forbidden(path.Child("host"), "cannot change"))
	}
	if parent := spec.Parent; parent != nil && (old == nil || old.Spec.Parent == nil || *old.Spec.Parent != *parent) {
		err := v.client.Get(ctx, client.ObjectKey{Namespace: gadget.Namespace, Name: *parent}, &Gadget{})
		if apierrors.IsNotFound(err) {
			missing := field.NotFound(path.Child("parent"), *parent)
			missing.Detail = "there is no such Gadget"
			problems = append(problems, missing)
		} else if err != nil {
			return warnings, apierrors.NewInternalError(err)
		}
	}
	if len(problems) > 0 {
		err = apierrors.NewInvalid(v2.WithKind("Gadget").GroupKind(), gadget.Name, problems)
	}
	return warnings, err
}
