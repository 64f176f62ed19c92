package host

import (
	"context"
	"time"
)

// Guest is what the host can ask of a plugin.
type Guest interface {
	Info() []byte
	Describe(config []byte, namespace string) ([]byte, error)
	// Configure comes before an instance's first call of any method below.
	Configure(config []byte, namespace string) *Failure
	Start(ctx context.Context) *Failure
	Reconcile(ctx context.Context, controller string, key Key) (Outcome, *Failure)
	Route(ctx context.Context, watch string, cause uint32, before, after []byte) ([]Key, *Failure)
	Admit(ctx context.Context, webhook string, request []byte) ([]byte, *Failure)
	Convert(ctx context.Context, objects [][]byte, apiVersion string) ([][]byte, *Failure)
}

// Outcome says when to reconcile a key again.
type Outcome struct {
	Requeue      bool
	RequeueAfter time.Duration
}

// Failure is a handler's error.
type Failure struct {
	Message  string
	Terminal bool
}
