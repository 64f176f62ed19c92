package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var groupVersion = schema.GroupVersion{Group: "example.kubegraft.io", Version: "v1"}

// Widget is data to keep in a ConfigMap of the same name.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WidgetSpec   `json:"spec,omitempty"`
	Status            WidgetStatus `json:"status,omitzero"`
}

// WidgetSpec is what the user asks for.
type WidgetSpec struct {
	Data map[string]string `json:"data,omitempty"`
}

// WidgetStatus says whether the ConfigMap holds the data.
type WidgetStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// WidgetList is a page of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

// DeepCopy shares nothing with the original.
func (w *Widget) DeepCopy() *Widget {
	clone := *w
	w.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	clone.Spec.Data = maps.Clone(w.Spec.Data)
	clone.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &clone
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object { return w.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	clone := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: make([]Widget, len(l.Items))}
	for i := range l.Items {
		clone.Items[i] = *l.Items[i].DeepCopy()
	}
	return clone
}
