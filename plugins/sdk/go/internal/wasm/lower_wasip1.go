package wasm

import (
	"strings"
	"unsafe"

	"kubegraft.io/kubegraft/internal/host"
)

// text makes a Go string, which may hold any bytes, fit for the host, which traps on invalid UTF-8.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// blob passes a list<u8> without a copy: a string is the only slice that go:wasmimport takes.
func blob(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// record is a value laid out in memory for the host to read.
type record []uint32

func (r record) tag(set bool) record {
	if set {
		return append(r, 1)
	}
	return append(r, 0)
}

func (r record) bytes(b []byte) record {
	return append(r, lend(unsafe.Pointer(unsafe.SliceData(b))), uint32(len(b)))
}

func (r record) string(s string) record { return r.bytes([]byte(text(s))) }

func (r record) key(key host.Key) record {
	return r.tag(key.Namespace != "").string(key.Namespace).string(key.Name)
}

func (r record) pair(pair host.Pair) record { return r.string(pair.Name).string(pair.Value) }

func (r record) entry(entry host.Entry) record {
	return r.string(entry.Key).tag(entry.Value != nil).bytes(entry.Value)
}

func (r record) failure(failure *host.Failure) record {
	return r.tag(failure.Terminal).string(failure.Message)
}

// address is aligned for any value, as the one u64 of the interface needs.
func (r record) address() uint32 {
	aligned := unsafe.Pointer(&make([]uint64, len(r)/2+1)[0])
	copy(unsafe.Slice((*uint32)(aligned), len(r)), r)
	return lend(aligned)
}

func lowerList[T any](items []T, lower func(record, T) record) (address, length uint32) {
	var all record
	for _, item := range items {
		all = lower(all, item)
	}
	return all.address(), uint32(len(items))
}
