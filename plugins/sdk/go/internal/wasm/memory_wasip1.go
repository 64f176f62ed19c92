package wasm

import (
	"math"
	"runtime/debug"
	"sync"
	"unsafe"
)

// The host allocates in our memory through cabi_realloc, and traps if that calls any import. Go's
// allocator calls none, but its collector reads the clock. So the collector is held whenever the host
// has control: during an import, and between exports.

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

func (c collector) release() {
	debug.SetGCPercent(c.percent)
	debug.SetMemoryLimit(c.limit)
}

//go:wasmexport cabi_realloc
func realloc(old, oldSize, _, size uint32) unsafe.Pointer {
	// Whole uint64s meet any alignment that the ABI asks for.
	count := max(1, (size+7)/8)
	if blocks == nil {
		block := early[earlyUsed : earlyUsed+count]
		earlyUsed += count
		return unsafe.Pointer(&block[0])
	}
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
	defer holdCollector().release()
	defer forget()
	call(&results)
}

// area has room for the largest result, which is a failure with its details.
type area [9]uint32

var results area

func (a *area) address() unsafe.Pointer { return unsafe.Pointer(a) }
