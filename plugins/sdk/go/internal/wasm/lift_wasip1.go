package wasm

import (
	"unsafe"

	"kubegraft.io/kubegraft/internal/host"
)

// isSet reads a tag or a bool, which fills only the first byte of its word.
func isSet(word uint32) bool { return word&0xff != 0 }

// liftBytes never returns nil, which stands for an absent value.
func liftBytes(words []uint32) []byte {
	if words[1] == 0 {
		return []byte{}
	}
	return blocks[words[0]][:words[1]]
}

func liftString(words []uint32) string { return string(liftBytes(words)) }

func liftHandle(words []uint32) uint32 { return words[0] }

func liftOptional(words []uint32) []byte {
	if !isSet(words[0]) {
		return nil
	}
	return liftBytes(words[1:])
}

// liftList lifts items of width words each.
func liftList[T any](words []uint32, width uint32, lift func([]uint32) T) []T {
	items := make([]T, words[1])
	all := unsafe.Slice((*uint32)(unsafe.Pointer(unsafe.SliceData(blocks[words[0]]))), words[1]*width)
	for i := range items {
		items[i] = lift(all[uint32(i)*width:])
	}
	return items
}

func liftEntries(words []uint32) []host.Entry {
	return liftList(words, 4, func(words []uint32) host.Entry {
		return host.Entry{Key: liftString(words), Value: liftBytes(words[2:])}
	})
}

// liftResult lifts a result<T, error>.
func liftResult[T any](out *area, lift func([]uint32) T) (value T, err error) {
	if !isSet(out[0]) {
		return lift(out[1:]), nil
	}
	return value, &host.Error{
		Code:    int(uint16(out[1])),
		Reason:  liftString(out[2:]),
		Message: liftString(out[4:]),
		Details: liftOptional(out[6:]),
	}
}

// fallible calls an import that returns a result<T, error>.
func fallible[T any](lift func([]uint32) T, call func(out unsafe.Pointer)) (value T, err error) {
	importing(func(out *area) {
		call(out.address())
		value, err = liftResult(out, lift)
	})
	return value, err
}

// infallible calls an import that returns a T.
func infallible[T any](lift func([]uint32) T, call func(out unsafe.Pointer)) (value T) {
	importing(func(out *area) {
		call(out.address())
		value = lift(out[:])
	})
	return value
}

// plain calls an import of whose result only numbers and handles matter.
func plain(call func(out unsafe.Pointer)) area {
	return infallible(func(words []uint32) area { return area(words) }, call)
}
