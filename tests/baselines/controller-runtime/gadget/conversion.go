package main

import (
	"strconv"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/conversion"
)

// Hub implements conversion.Hub.
func (*Gadget) Hub() {}

// ConvertTo implements conversion.Convertible.
func (g *GadgetV1) ConvertTo(hub conversion.Hub) error {
	to := hub.(*Gadget)
	to.ObjectMeta, to.Status = g.ObjectMeta, g.Status
	to.Spec = GadgetSpec{Host: g.Spec.Endpoint, CommonSpec: g.Spec.CommonSpec}
	colon := strings.LastIndex(g.Spec.Endpoint, ":")
	tail := g.Spec.Endpoint[colon+1:]
	if port, err := strconv.ParseInt(tail, 10, 32); colon >= 0 && err == nil && strconv.Itoa(int(port)) == tail {
		to.Spec.Host, to.Spec.Port = g.Spec.Endpoint[:colon], new(int32(port))
	}
	return nil
}

// ConvertFrom implements conversion.Convertible.
func (g *GadgetV1) ConvertFrom(hub conversion.Hub) error {
	from := hub.(*Gadget)
	g.ObjectMeta, g.Status = from.ObjectMeta, from.Status
	g.Spec = GadgetV1Spec{Endpoint: from.Spec.Host, CommonSpec: from.Spec.CommonSpec}
	if from.Spec.Port != nil {
		g.Spec.Endpoint += ":" + strconv.Itoa(int(*from.Spec.Port))
	}
	return nil
}
