package kubegraft

import (
	"slices"
	"time"
)

// ConditionStatus is whether a condition holds.
type ConditionStatus string

// The statuses of a condition.
const (
	ConditionTrue    ConditionStatus = "True"
	ConditionFalse   ConditionStatus = "False"
	ConditionUnknown ConditionStatus = "Unknown"
)

// Condition is one aspect of an object's status, in Kubernetes' usual form.
type Condition struct {
	Type   string          `json:"type"`
	Status ConditionStatus `json:"status"`
	// Reason is one word in CamelCase.
	Reason             string    `json:"reason"`
	Message            string    `json:"message"`
	ObservedGeneration int64     `json:"observedGeneration,omitempty"`
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"`
}

// Conditions is the type of a status's conditions.
type Conditions []Condition

// Get returns the condition of a type, or nil.
func (c Conditions) Get(conditionType string) *Condition {
	if i := slices.IndexFunc(c, func(other Condition) bool { return other.Type == conditionType }); i >= 0 {
		return &c[i]
	}
	return nil
}

// IsTrue reports whether the condition of a type is there and holds.
func (c Conditions) IsTrue(conditionType string) bool {
	condition := c.Get(conditionType)
	return condition != nil && condition.Status == ConditionTrue
}

// Set adds or replaces the condition of its type. LastTransitionTime moves only when the status changes,
// so setting what is already there causes no write.
func (c *Conditions) Set(condition Condition) {
	old := c.Get(condition.Type)
	if old != nil && old.Status == condition.Status && !old.LastTransitionTime.IsZero() {
		condition.LastTransitionTime = old.LastTransitionTime
	} else if condition.LastTransitionTime.IsZero() {
		condition.LastTransitionTime = time.Now().UTC().Truncate(time.Second)
	}
	if old == nil {
		*c = append(*c, condition)
	} else {
		*old = condition
	}
}
