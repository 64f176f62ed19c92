package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"kubegraft.io/kubegraft"
)

type request = kubegraft.AdmissionRequest[gadget]

// errImpossibleName matches the refusal of a get for a name such as "a/b".
var errImpossibleName = &kubegraft.StatusError{Code: 400}

func (c config) setDefaults(_ context.Context, request *request) (kubegraft.Verdict, error) {
	spec := valueOf(request.Object.Spec)
	spec.Port = cmp.Or(spec.Port, &c.DefaultPort)
	spec.Replicas = cmp.Or(spec.Replicas, pointerTo[int32](1))
	request.Object.Spec = &spec
	return kubegraft.Verdict{}, nil
}

func (c config) validate(ctx context.Context, request *request) (verdict kubegraft.Verdict, err error) {
	spec, old := valueOf(valueOf(request.Object).Spec), valueOf(valueOf(request.OldObject).Spec)
	if request.Operation == kubegraft.Delete {
		if valueOf(old.Protected) {
			verdict = kubegraft.Deny("it is protected; unset spec.protected first")
		}
		return verdict, nil
	}

	if valueOf(spec.Host) == "" {
		verdict.Required("spec.host", "give a host")
	}
	switch port := spec.Port; {
	case port == nil:
	case *port < 1 || *port > 65535:
		verdict.Invalid("spec.port", "must be from 1 to 65535")
	case *port < 1024:
		verdict.Warn("spec.port: ports below 1024 need privileges")
	}
	if replicas := valueOf(spec.Replicas); replicas < 0 || replicas > c.MaxReplicas {
		verdict.Invalid("spec.replicas", fmt.Sprintf("must be from 0 to %d", c.MaxReplicas))
	}
	if request.Operation == kubegraft.Update && valueOf(spec.Host) != valueOf(old.Host) {
		verdict.Forbidden("spec.host", "cannot change")
	}
	if spec.Parent != nil && (old.Parent == nil || *old.Parent != *spec.Parent) {
		_, err = gadgets.Get(ctx, kubegraft.Key{Namespace: request.Namespace, Name: *spec.Parent})
		if kubegraft.IsNotFound(err) || errors.Is(err, errImpossibleName) {
			verdict.NotFound("spec.parent", "there is no such Gadget")
			return verdict, nil
		}
	}
	return verdict, err
}
