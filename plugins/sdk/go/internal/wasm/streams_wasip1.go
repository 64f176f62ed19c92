package wasm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// timer is a pollable that is ready when a request's time is up.
type timer uint32

// wait consumes event. Time that is up wins over an event that is ready, or an endless stream would never
// be cut off.
func (t timer) wait(event uint32) error {
	defer pollableDrop(event)
	lift := func(words []uint32) []uint32 { return liftList(words, 1, liftHandle) }
	if slices.Contains(infallible(lift, func(out unsafe.Pointer) { poll(record{uint32(t), event}.address(), 2, out) }), 0) {
		return context.DeadlineExceeded
	}
	return nil
}

// writeAll returns once the host has taken all of data.
func (t timer) writeAll(stream uint32, data []byte) error {
	for {
		if err := t.wait(outputSubscribe(stream)); err != nil {
			return err
		}
		room := plain(func(out unsafe.Pointer) { outputCheckWrite(stream, out) })
		if isSet(room[0]) {
			return streamError(room[2:])
		}
		if len(data) == 0 {
			return nil
		}
		size := min(uint64(len(data)), uint64(room[3])<<32|uint64(room[2]))
		result := plain(func(out unsafe.Pointer) { outputWrite(stream, blob(data[:size]), out) })
		if !isSet(result[0]) {
			result = plain(func(out unsafe.Pointer) { outputFlush(stream, out) })
		}
		if isSet(result[0]) {
			return streamError(result[1:])
		}
		data = data[size:]
	}
}

func (t timer) readAll(stream uint32, limit int) (data []byte, _ error) {
	for len(data) <= limit {
		if err := t.wait(inputSubscribe(stream)); err != nil {
			return nil, err
		}
		var result area
		importing(func(out *area) {
			inputRead(stream, 64<<10, out.address())
			if result = *out; !isSet(out[0]) {
				data = append(data, liftBytes(out[1:])...)
			}
		})
		if isSet(result[0]) {
			if err := streamError(result[1:]); !errors.Is(err, errClosed) {
				return nil, err
			}
			return data, nil
		}
	}
	return nil, fmt.Errorf("the response is over %d bytes; raise the Transport's MaxResponseBytes", limit)
}

//go:wasmimport wasi:clocks/monotonic-clock@0.2.0 subscribe-duration
func subscribeDuration(nanoseconds uint64) uint32

//go:wasmimport wasi:io/poll@0.2.0 poll
func poll(pollables, count uint32, out unsafe.Pointer)

//go:wasmimport wasi:io/poll@0.2.0 [resource-drop]pollable
func pollableDrop(pollable uint32)

//go:wasmimport wasi:io/streams@0.2.0 [method]output-stream.subscribe
func outputSubscribe(stream uint32) uint32

//go:wasmimport wasi:io/streams@0.2.0 [method]output-stream.check-write
func outputCheckWrite(stream uint32, out unsafe.Pointer)

//go:wasmimport wasi:io/streams@0.2.0 [method]output-stream.write
func outputWrite(stream uint32, data string, out unsafe.Pointer)

//go:wasmimport wasi:io/streams@0.2.0 [method]output-stream.flush
func outputFlush(stream uint32, out unsafe.Pointer)

//go:wasmimport wasi:io/streams@0.2.0 [resource-drop]output-stream
func outputDrop(stream uint32)

//go:wasmimport wasi:io/streams@0.2.0 [method]input-stream.subscribe
func inputSubscribe(stream uint32) uint32

//go:wasmimport wasi:io/streams@0.2.0 [method]input-stream.read
func inputRead(stream uint32, most uint64, out unsafe.Pointer)

//go:wasmimport wasi:io/streams@0.2.0 [resource-drop]input-stream
func inputDrop(stream uint32)
