package wasm

import (
	"math"
	"time"
	"unsafe"

	"kubegraft.io/kubegraft/internal/host"
)

// Manager is the real [host.Manager]. It has no handles, so one serves every call.
type Manager struct{}

func (Manager) Enqueue(controller string, key host.Key, after time.Duration) {
	millis := uint64((after + time.Millisecond - 1) / time.Millisecond)
	managerEnqueue(text(controller), key.Namespace != "", text(key.Namespace), text(key.Name), millis)
}

func (Manager) Watch(controller string, watch []byte) error {
	_, err := fallible(func([]uint32) any { return nil }, func(out unsafe.Pointer) { managerWatch(text(controller), blob(watch), out) })
	return err
}

func (Manager) Discovery(path string) ([]byte, error) {
	return fallible(liftOptional, func(out unsafe.Pointer) { managerDiscovery(text(path), out) })
}

func (Manager) Indexed(index, uid, resourceVersion string, values []string) {
	// The host allocates nothing here, so the collector need not be held.
	boundary.Lock()
	defer boundary.Unlock()
	defer forget()
	address, length := lowerList(values, record.string)
	managerIndexed(text(index), text(uid), text(resourceVersion), address, length)
}

func (Manager) ExportMetrics(samples []host.Sample) {
	importing(func(*area) {
		managerExportMetrics(lowerList(samples, func(r record, sample host.Sample) record {
			labels, count := lowerList(sample.Labels, record.pair)
			value := math.Float64bits(sample.Value)
			return append(r.string(sample.Name), labels, count, uint32(value), uint32(value>>32))
		}))
	})
}

//go:wasmimport kubegraft:controller/manager@1.1.0 export-metrics
func managerExportMetrics(samples, count uint32)

//go:wasmimport kubegraft:controller/manager@1.1.0 enqueue
func managerEnqueue(controller string, namespaced bool, namespace, name string, afterMillis uint64)

//go:wasmimport kubegraft:controller/manager@1.1.0 watch
func managerWatch(controller, watch string, out unsafe.Pointer)

//go:wasmimport kubegraft:controller/manager@1.1.0 discovery
func managerDiscovery(path string, out unsafe.Pointer)

//go:wasmimport kubegraft:controller/manager@1.1.0 indexed
func managerIndexed(index, uid, resourceVersion string, values, valueCount uint32)
