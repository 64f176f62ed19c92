package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	v1 = schema.GroupVersion{Group: "example.kubegraft.io", Version: "v1"}
	v2 = schema.GroupVersion{Group: v1.Group, Version: "v2"}
)

// Gadget is something that listens on a port, in v2.
type Gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              GadgetSpec   `json:"spec,omitzero"`
	Status            GadgetStatus `json:"status,omitzero"`
}

// GadgetSpec has the host and the port apart.
type GadgetSpec struct {
	Host       string `json:"host,omitempty"`
	Port       *int32 `json:"port,omitempty"`
	CommonSpec `json:",inline"`
}

// GadgetV1 is a Gadget in v1.
type GadgetV1 struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              GadgetV1Spec `json:"spec,omitzero"`
	Status            GadgetStatus `json:"status,omitzero"`
}

// GadgetV1Spec has an endpoint, which is HOST or HOST:PORT.
type GadgetV1Spec struct {
	Endpoint   string `json:"endpoint,omitempty"`
	CommonSpec `json:",inline"`
}

// CommonSpec is what both versions have.
type CommonSpec struct {
	Replicas  *int32  `json:"replicas,omitempty"`
	Parent    *string `json:"parent,omitempty"`
	Protected *bool   `json:"protected,omitempty"`
	Note      *string `json:"note,omitempty"`
}

// GadgetStatus says where to reach it.
type GadgetStatus struct {
	URL string `json:"url,omitempty"`
}

// GadgetList is a page of Gadgets.
type GadgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Gadget `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (g *Gadget) DeepCopyObject() runtime.Object {
	spec := GadgetSpec{g.Spec.Host, clone(g.Spec.Port), g.Spec.deepCopy()}
	return &Gadget{g.TypeMeta, *g.ObjectMeta.DeepCopy(), spec, g.Status}
}

// DeepCopyObject implements runtime.Object.
func (g *GadgetV1) DeepCopyObject() runtime.Object {
	return &GadgetV1{g.TypeMeta, *g.ObjectMeta.DeepCopy(), GadgetV1Spec{g.Spec.Endpoint, g.Spec.deepCopy()}, g.Status}
}

// DeepCopyObject implements runtime.Object.
func (l *GadgetList) DeepCopyObject() runtime.Object {
	items := make([]Gadget, len(l.Items))
	for i := range items {
		items[i] = *l.Items[i].DeepCopyObject().(*Gadget)
	}
	return &GadgetList{l.TypeMeta, *l.ListMeta.DeepCopy(), items}
}

func (s CommonSpec) deepCopy() CommonSpec {
	return CommonSpec{clone(s.Replicas), clone(s.Parent), clone(s.Protected), clone(s.Note)}
}

func clone[T any](pointer *T) *T {
	if pointer == nil {
		return nil
	}
	return new(*pointer)
}
