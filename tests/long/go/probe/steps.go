package main

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/charts"
	"kubegraft.io/kubegraft/keys"
	"kubegraft.io/kubegraft/state"
)

const finalizer = "example.com/probe"

type report = map[string]any

var steps = map[string]func(ctx context.Context, subject kubegraft.Key, argument string) (any, error){
	"churn": churn, "edit": edit, "finalize": finalize, "clusters": clusters, "release": release, "bytes": oddBytes,
	"rsa": generateKey, "fetch": fetch, "panic": crash,
}

var calls int

// churn has the host allocate while several goroutines keep the collector as busy as it can be.
func churn(ctx context.Context, subject kubegraft.Key, _ string) (any, error) {
	defer debug.SetGCPercent(debug.SetGCPercent(1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(4 << 20))
	var group sync.WaitGroup
	failures := make([]error, 3)
	for worker := range failures {
		group.Add(1)
		go func() {
			defer group.Done()
			for round := range 4 {
				key, value := fmt.Sprint("churn/", worker), strings.Repeat(fmt.Sprint(worker, round), 20_000)
				stored := state.Set(ctx, key, value)
				time.Sleep(time.Microsecond)
				all, scanned := state.Scan[string](ctx, "churn/")
				listed, err := configMaps.List(ctx, subject.Namespace)
				if failures[worker] = errors.Join(stored, scanned, err); failures[worker] != nil {
					return
				}
				if all[key] != value || len(listed) != 1 || strings.Trim(listed[0].Data["text"], "x") != "" {
					failures[worker] = errors.New("a value was damaged")
					return
				}
			}
		}()
	}
	group.Wait()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	calls++
	return report{"calls": calls, "heap": memory.HeapAlloc}, errors.Join(failures...)
}

// edit changes a Deployment through a struct that lacks nearly all of it.
func edit(ctx context.Context, subject kubegraft.Key, _ string) (any, error) {
	object, err := deployments.Get(ctx, subject)
	if err != nil {
		return nil, err
	}
	object.Spec.Template.Spec.Containers[0].Image = "updated"
	if err := deployments.Update(ctx, object); err != nil {
		return nil, err
	}
	object.Spec.Template.Spec.Containers[1].Image = "patched"
	if err := deployments.Patch(ctx, object, kubegraft.StrictFields()); err != nil {
		return nil, err
	}
	var scale report
	if err := deployments.Subresource("scale").Get(ctx, subject, &scale); err != nil {
		return nil, err
	}
	scale["spec"] = report{"replicas": 7}
	err = deployments.Subresource("scale").Update(ctx, subject, scale, &scale)
	return scale["spec"], err
}

func finalize(ctx context.Context, subject kubegraft.Key, _ string) (any, error) {
	object, change, err := configMaps.CreateOrUpdate(ctx, subject, func(*configMap) error { return nil })
	if err != nil {
		return nil, err
	}
	if err := configMaps.EnsureFinalizer(ctx, object, finalizer); err != nil {
		return nil, err
	}
	if err := configMaps.Delete(ctx, object, kubegraft.Propagate(kubegraft.Background), kubegraft.GracePeriod(0)); err != nil {
		return nil, err
	}
	if object, err = configMaps.Get(ctx, subject); err != nil {
		return nil, err
	}
	lingered := object.IsDeleting()
	if err := configMaps.ReleaseFinalizer(ctx, object, finalizer); err != nil {
		return nil, err
	}
	_, err = configMaps.Get(ctx, subject)
	return report{"change": change, "lingered": lingered, "gone": kubegraft.IsNotFound(err)}, nil
}

func clusters(ctx context.Context, subject kubegraft.Key, kubeconfig string) (any, error) {
	named, err := edge.Get(ctx, subject)
	if err != nil {
		return nil, err
	}
	connected, err := configMaps.In(kubegraft.KubeconfigCluster([]byte(kubeconfig), "")).Get(ctx, subject)
	if err != nil {
		return nil, err
	}
	_, ungranted := configMaps.In(kubegraft.NamedCluster("other")).Get(ctx, subject)
	_, unserved := kubegraft.NewResource[configMap]("absent.example.com/v1", "Thing", "things").Discover(ctx)
	discovery, err := deployments.Discover(ctx)
	return report{
		"data":         []any{named.Data, connected.Data},
		"ungranted":    kubegraft.IsForbidden(ungranted),
		"unserved":     errors.Is(unserved, kubegraft.ErrKindNotServed),
		"subresources": discovery.Subresources,
	}, err
}

func release(ctx context.Context, subject kubegraft.Key, repo string) (any, error) {
	var releases charts.Releases
	chart := charts.Chart{Repo: repo, Name: "probe", Version: "1.0.0+test", Values: report{"expression": "from Go"}}
	if _, err := releases.Install(ctx, subject, chart); err != nil {
		return nil, err
	}
	status, statusErr := releases.Status(ctx, subject)
	rendered, getErr := configMaps.Get(ctx, subject)
	if err := errors.Join(statusErr, getErr, releases.Uninstall(ctx, subject)); err != nil {
		return nil, err
	}
	_, err := releases.Status(ctx, subject)
	return report{"deployed": status.IsDeployed(), "rendered": rendered.Data["expression"], "gone": kubegraft.IsNotFound(err)}, nil
}

// oddBytes hands the host what a Go string can hold and a WIT string cannot, and reads an error's details.
func oddBytes(ctx context.Context, subject kubegraft.Key, _ string) (any, error) {
	slog.Default().WithGroup("odd").Warn("a\xffb", "field", "\xfe", "empty", "")
	subject.Name = "Not_Valid"
	err := secrets.Create(ctx, &kubegraft.Unstructured{ObjectMeta: kubegraft.ObjectMeta{Namespace: subject.Namespace, Name: subject.Name}})
	var status *kubegraft.StatusError
	if !kubegraft.IsInvalid(err) || !errors.As(err, &status) {
		return nil, fmt.Errorf("expected an invalid name, and got %v", err)
	}
	return status.Details, nil
}

func generateKey(ctx context.Context, _ kubegraft.Key, _ string) (any, error) {
	encoded, err := keys.GenerateRSA(ctx, 2048)
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(encoded)
	if err != nil {
		return nil, err
	}
	return report{"bits": key.(*rsa.PrivateKey).N.BitLen()}, nil
}

// crash makes a mistake that only the runtime notices, in the handler's goroutine or in another.
func crash(_ context.Context, _ kubegraft.Key, where string) (any, error) {
	done := make(chan any)
	if where == "goroutine" {
		go func() { done <- count(nil) }()
		return <-done, nil
	}
	return count(nil), nil
}

func count(counts map[string]int) int {
	counts["calls"]++
	return len(counts)
}
