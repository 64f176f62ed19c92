package wasm

import (
	"context"

	"kubegraft.io/kubegraft/internal/host"
)

// answering runs an export that returns a result<T, string>, where T is a list.
func answering[T any](handler func(context.Context) (T, *host.Failure), lower func(record, T) record) uint32 {
	return exporting(func() func() record {
		var answer T
		failure := handling(func(ctx context.Context) (failure *host.Failure) {
			answer, failure = handler(ctx)
			return failure
		})
		if failure != nil {
			return func() record { return record{1}.string(failure.Message) }
		}
		return func() record { return lower(record{0}, answer) }
	})
}

//go:wasmexport kubegraft:controller/webhooks@1.1.0#admit
func admit(webhookAt, webhookLength, requestAt, requestLength uint32) uint32 {
	webhook, request := liftString(record{webhookAt, webhookLength}), liftBytes(record{requestAt, requestLength})
	handler := func(ctx context.Context) ([]byte, *host.Failure) { return guest.Admit(ctx, webhook, request) }
	return answering(handler, record.bytes)
}

//go:wasmexport kubegraft:controller/webhooks@1.1.0#convert
func convert(objectsAt, objectsLength, versionAt, versionLength uint32) uint32 {
	objects, apiVersion := liftList(record{objectsAt, objectsLength}, 2, liftBytes), liftString(record{versionAt, versionLength})
	handler := func(ctx context.Context) ([][]byte, *host.Failure) { return guest.Convert(ctx, objects, apiVersion) }
	return answering(handler, func(result record, converted [][]byte) record {
		address, length := lowerList(converted, record.bytes)
		return append(result, address, length)
	})
}
