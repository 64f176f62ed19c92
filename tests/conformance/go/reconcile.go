package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/state"
)

type reconciler struct{ greeting, namespace string }

var calls int

func (r reconciler) reconcile(ctx context.Context, key kubegraft.Key) (kubegraft.Result, error) {
	trial, err := trials.Get(ctx, key)
	if err != nil {
		return kubegraft.Result{}, kubegraft.IgnoreNotFound(err)
	}
	var result report
	if action := trial.Spec.Action; action == "retry" || action == "requeue" {
		attempt, err := state.Update(ctx, "attempts/"+trial.Name, func(n *int) error { *n++; return nil })
		switch {
		case err != nil:
			return kubegraft.Result{}, err
		case action == "retry" && attempt < 3:
			return kubegraft.Result{}, fmt.Errorf("attempt %d failed", attempt)
		case attempt == 1:
			return kubegraft.Result{Requeue: true}, nil
		case attempt == 2:
			return kubegraft.Result{RequeueAfter: 50 * time.Millisecond}, nil
		}
		result = report{"attempts": attempt}
	} else if result, err = r.act(ctx, trial); err != nil {
		return kubegraft.Result{}, err
	}
	trial.Status.Result = result
	return kubegraft.Result{}, trials.PatchStatus(ctx, trial)
}

func (r reconciler) act(ctx context.Context, trial *trial) (report, error) {
	text := trial.Spec.Text
	switch trial.Spec.Action {
	case "echo":
		started, _, err := state.Get[string](ctx, "started")
		return report{"text": text, "number": trial.Spec.Number + 2, "greeting": r.greeting, "namespace": r.namespace, "started": started}, err
	case "read":
		return read(ctx, trial)
	case "read-live":
		return read(ctx, trial, kubegraft.Live())
	case "write":
		return write(ctx, trial)
	case "store":
		var script script
		if err := json.Unmarshal([]byte(text), &script); err != nil {
			return nil, err
		}
		key := kubegraft.Key{Namespace: trial.Namespace, Name: fmt.Sprint("sample-", trial.Spec.Number)}
		return report{"stored": true}, script.run(ctx, key)
	case "drop":
		_, _, err := configMaps.CreateOrUpdate(ctx, kubegraft.Key{Namespace: trial.Namespace, Name: text}, func(object *configMap) error {
			object.Data = map[string]string{}
			return nil
		})
		return report{"keys": state.Keys(ctx, "kubegraft")}, err
	case "walk":
		return walk(ctx, trial)
	case "walk-live":
		return walk(ctx, trial, kubegraft.Live())
	case "match":
		return matching(ctx, trial)
	case "sweep":
		return sweep(ctx, trial)
	case "discover":
		return discover(ctx)
	case "managers":
		return managers(ctx, trial)
	case "errors":
		return refusals(ctx, trial)
	case "terminal":
		return nil, kubegraft.Terminal(errors.New(text))
	case "state":
		return useState(ctx, trial.Name+"/", text)
	case "report":
		slog.Info("reporting", "text", text)
		trials.Warn(ctx, trial, "Reported", text)
		reports.Record(ctx, 2, trial.Name)
		return report{"reported": true}, nil
	case "crash":
		explode(text)
	case "instance":
		calls++
		return report{"calls": calls}, nil
	}
	return nil, kubegraft.Terminal(fmt.Errorf("there is no action %q", trial.Spec.Action))
}

//go:noinline
func explode(message string) { panic(message) }

func useState(ctx context.Context, prefix, text string) (report, error) {
	for _, name := range []string{"b", "a", "c"} {
		if err := state.Set(ctx, prefix+name, text); err != nil {
			return nil, err
		}
	}
	if err := state.Delete(ctx, prefix+"c"); err != nil {
		return nil, err
	}
	keys := state.Keys(ctx, prefix)
	value, _, err := state.Get[string](ctx, prefix+"a")
	state.DeletePrefix(ctx, prefix)
	return report{"keys": keys, "value": value, "left": len(state.Keys(ctx, prefix))}, err
}
