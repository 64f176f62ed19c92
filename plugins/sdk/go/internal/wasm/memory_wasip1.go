package wasm

import (
	"math"
	"runtime/debug"
	"sync"
	"unsafe"
)

// The host allocates in our memory through cabi_realloc, and traps if that calls any import. Go's
// collector reads both clocks, and its allocator reads the monotonic one when it scavenges. So whenever the
// host has control, during an import and between exports, the collector is held and that clock is paused.

var (
	// boundary is locked while values cross, as holding the collector lets other goroutines run.
	boundary sync.Mutex
	// blocks keeps what the host has allocated, by address, until the values in it have been lifted.
	blocks map[uint32][]byte
	// lent keeps what the host is about to read. It also forces it to the heap, where nothing moves.
	lent []unsafe.Pointer

	// The WASI adapter takes two pages while the runtime starts, before there is a heap.
	early     [(256 << 10) / 8]uint64
	earlyUsed uint32
)

// idle restores the collector when an export begins.
var idle collector

// The clock goes on for now, as another package's init may sleep.
func init() {
	blocks = map[uint32][]byte{}
	idle = holdCollector()
}

// collector is the settings to restore after a hold.
type collector struct {
	percent int
	limit   int64
}

// holdCollector finishes a collection that is under way, and lets no other begin.
func holdCollector() collector {
	limit := debug.SetMemoryLimit(math.MaxInt64)
	return collector{percent: debug.SetGCPercent(-1), limit: limit}
}

// handOver prepares for the host to take control.
func handOver() collector {
	held := holdCollector()
	pauseClock(true)
	return held
}

func (c collector) release() {
	pauseClock(false)
	debug.SetGCPercent(c.percent)
	debug.SetMemoryLimit(c.limit)
}

// pauseClock has the WASI adapter repeat the last monotonic time instead of asking the host.
//
//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func pauseClock(paused bool)

//go:wasmexport cabi_realloc
func realloc(old, oldSize, _, size uint32) unsafe.Pointer {
	// Whole uint64s meet any alignment that the ABI asks for.
	count := max(1, (size+7)/8)
	if blocks == nil {
		block := early[earlyUsed : earlyUsed+count]
		earlyUsed += count
		return unsafe.Pointer(&block[0])
	}
	// The arguments of an instance's first export come before any handOver.
	pauseClock(true)
	pointer := unsafe.Pointer(&make([]uint64, count)[0])
	block := unsafe.Slice((*byte)(pointer), size)
	copy(block, blocks[old][:oldSize])
	blocks[uint32(uintptr(pointer))] = block
	return pointer
}

// forget leaves both sides' values to the collector.
func forget() {
	clear(blocks)
	lent = nil
}

// lend returns the address of something that the host will read.
func lend(pointer unsafe.Pointer) uint32 {
	lent = append(lent, pointer)
	return uint32(uintptr(pointer))
}

// importing runs call, which lowers its arguments, calls one import, and lifts the result that the
// host writes to out.
func importing(call func(out *area)) {
	boundary.Lock()
	defer boundary.Unlock()
	defer handOver().release()
	defer forget()
	call((*area)(unsafe.Pointer(&results)))
}

// area has room for the largest result, which is the failure of an HTTP request.
type area [14]uint32

// results is an area that is aligned for a u64.
var results [len(area{}) / 2]uint64

func (a *area) address() unsafe.Pointer { return unsafe.Pointer(a) }
