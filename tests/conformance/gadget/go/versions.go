package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"kubegraft.io/kubegraft"
)

// versionOf is a Gadget with the spec of one version. Every field is a pointer, so that a conversion keeps
// an absent one apart from an empty one.
type versionOf[Spec any] struct {
	kubegraft.ObjectMeta `json:"metadata"`
	Spec                 *Spec `json:"spec,omitempty"`
	Status               *struct {
		URL *string `json:"url,omitempty"`
	} `json:"status,omitempty"`
}

type (
	gadget   = versionOf[spec]
	gadgetV1 = versionOf[specV1]
)

type spec struct {
	Host *string `json:"host,omitempty"`
	Port *int32  `json:"port,omitempty"`
	common
}

type specV1 struct {
	Endpoint *string `json:"endpoint,omitempty"`
	common
}

// common is the part of the spec that both versions have.
type common struct {
	Replicas  *int32  `json:"replicas,omitempty"`
	Parent    *string `json:"parent,omitempty"`
	Protected *bool   `json:"protected,omitempty"`
	Note      *string `json:"note,omitempty"`
}

var (
	gadgets   = kubegraft.NewResource[gadget]("example.kubegraft.io/v2", "Gadget", "gadgets")
	gadgetsV1 = kubegraft.NewResource[gadgetV1]("example.kubegraft.io/v1", "Gadget", "gadgets")
)

func toHub(_ context.Context, from *gadgetV1, to *gadget) error {
	if to.Status = from.Status; from.Spec == nil {
		return nil
	}
	to.Spec = &spec{Host: from.Spec.Endpoint, common: from.Spec.common}
	endpoint := valueOf(from.Spec.Endpoint)
	if colon := strings.LastIndexByte(endpoint, ':'); colon >= 0 {
		// Any other spelling of the number would not survive the way back.
		digits := endpoint[colon+1:]
		if port, err := strconv.ParseInt(digits, 10, 32); err == nil && strconv.FormatInt(port, 10) == digits {
			to.Spec.Host, to.Spec.Port = pointerTo(endpoint[:colon]), pointerTo(int32(port))
		}
	}
	return nil
}

func fromHub(_ context.Context, from *gadget, to *gadgetV1) error {
	if to.Status = from.Status; from.Spec == nil {
		return nil
	}
	to.Spec = &specV1{Endpoint: from.Spec.Host, common: from.Spec.common}
	if port := from.Spec.Port; port != nil {
		to.Spec.Endpoint = pointerTo(fmt.Sprintf("%s:%d", valueOf(from.Spec.Host), *port))
	}
	return nil
}

func pointerTo[T any](value T) *T { return &value }

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
