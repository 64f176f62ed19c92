package wasm

import (
	"errors"
	"fmt"
	"unsafe"
)

// httpErrors has the cases of wasi:http's error-code, in order.
var httpErrors = [...]string{
	"DNS-timeout", "DNS-error", "destination-not-found", "destination-unavailable", "destination-IP-prohibited",
	"destination-IP-unroutable", "connection-refused", "connection-terminated", "connection-timeout",
	"connection-read-timeout", "connection-write-timeout", "connection-limit-reached", "TLS-protocol-error",
	"TLS-certificate-error", "TLS-alert-received", "HTTP-request-denied", "HTTP-request-length-required",
	"HTTP-request-body-size", "HTTP-request-method-invalid", "HTTP-request-URI-invalid",
	"HTTP-request-URI-too-long", "HTTP-request-header-section-size", "HTTP-request-header-size",
	"HTTP-request-trailer-section-size", "HTTP-request-trailer-size", "HTTP-response-incomplete",
	"HTTP-response-header-section-size", "HTTP-response-header-size", "HTTP-response-body-size",
	"HTTP-response-trailer-section-size", "HTTP-response-trailer-size", "HTTP-response-transfer-coding",
	"HTTP-response-content-coding", "HTTP-response-timeout", "HTTP-upgrade-failed", "HTTP-protocol-error",
	"loop-detected", "configuration-error", "internal-error",
}

var errClosed = errors.New("the stream is closed")

// liftHTTPError leaves out the payloads, which could quote a header.
func liftHTTPError(words []uint32) error {
	name := httpErrors[uint8(words[0])]
	if name == "HTTP-request-denied" || name == "destination-IP-prohibited" {
		return fmt.Errorf("%s; list the origin in the manifest's Capabilities.Network, and have it granted", name)
	}
	return errors.New(name)
}

// streamError consumes the handle that a stream-error may hold.
func streamError(words []uint32) error {
	if isSet(words[0]) {
		return errClosed
	}
	defer errorDrop(words[1])
	if code := plain(func(out unsafe.Pointer) { httpErrorCode(words[1], out) }); isSet(code[0]) {
		return liftHTTPError(code[2:])
	}
	return errors.New("the connection broke")
}

//go:wasmimport wasi:http/types@0.2.0 http-error-code
func httpErrorCode(failure uint32, out unsafe.Pointer)

//go:wasmimport wasi:io/error@0.2.0 [resource-drop]error
func errorDrop(failure uint32)
