package wasm

import (
	"context"
	"errors"
	"slices"
	"time"
	"unsafe"

	"kubegraft.io/kubegraft/internal/host"
)

// HostTimeout is how long the host waits for a response, and between its pieces, unless it is told otherwise.
const HostTimeout = 30 * time.Second

// Request is an HTTP request, in terms that keep net/http out of plugins that send none.
type Request struct {
	Method, Authority, Target string
	TLS                       bool
	Headers                   []host.Entry
	Body                      []byte
	// Timeout is for the whole exchange.
	Timeout          time.Duration
	MaxResponseBytes int
}

// Response is the whole answer to a Request.
type Response struct {
	Status  int
	Headers []host.Entry
	Body    []byte
}

// Exchange sends a request, and leaves no handle behind. Each must be dropped before the one that it came
// from, which the order of the deferred calls ensures.
func Exchange(request Request) (Response, error) {
	outgoing, err := newOutgoing(request)
	if err != nil {
		return Response{}, err
	}
	deadline := timer(subscribeDuration(uint64(max(request.Timeout, 0))))
	defer pollableDrop(uint32(deadline))
	options, hasOptions := optionsFor(request.Timeout)

	var body uint32
	if len(request.Body) > 0 {
		body = child(requestBody, outgoing)
	}
	sent := plain(func(out unsafe.Pointer) { httpHandle(outgoing, hasOptions, options, out) })
	if isSet(sent[0]) {
		if len(request.Body) > 0 {
			outgoingBodyDrop(body)
		}
		return Response{}, liftHTTPError(sent[2:])
	}
	pending := sent[2]
	defer futureDrop(pending)
	if len(request.Body) > 0 {
		// If the stream breaks, the response or its error says why.
		if err := upload(body, request.Body, deadline); errors.Is(err, context.DeadlineExceeded) {
			return Response{}, err
		}
	}
	if err := deadline.wait(futureSubscribe(pending)); err != nil {
		return Response{}, err
	}
	// The first get of a future that is ready has some(ok(..)) around what matters.
	answer := plain(func(out unsafe.Pointer) { futureGet(pending, out) })
	if isSet(answer[4]) {
		return Response{}, liftHTTPError(answer[6:])
	}
	return download(answer[6], request.MaxResponseBytes, deadline)
}

// optionsFor lifts the host's own limits if they would end a request before its deadline.
func optionsFor(timeout time.Duration) (options uint32, needed bool) {
	if timeout <= HostTimeout {
		return 0, false
	}
	options = optionsNew()
	optionsSetFirstByte(options, true, uint64(timeout))
	optionsSetBetweenBytes(options, true, uint64(timeout))
	return options, true
}

// child calls a method that fails only when it is called twice.
func child(method func(uint32, unsafe.Pointer), parent uint32) uint32 {
	return plain(func(out unsafe.Pointer) { method(parent, out) })[1]
}

func newOutgoing(request Request) (uint32, error) {
	headers := plain(func(out unsafe.Pointer) {
		address, length := lowerList(request.Headers, func(r record, header host.Entry) record {
			return r.string(header.Key).bytes(header.Value)
		})
		fieldsFromList(address, length, out)
	})
	if isSet(headers[0]) {
		return 0, errors.New("a header is malformed, or is one that only the host may set, such as Connection")
	}
	outgoing := requestNew(headers[1])
	methods := []string{"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}
	method := slices.Index(append(methods, request.Method), request.Method)
	if requestSetMethod(outgoing, uint32(method), text(request.Method)) ||
		requestSetScheme(outgoing, true, request.TLS, "") ||
		requestSetAuthority(outgoing, true, text(request.Authority)) ||
		requestSetTarget(outgoing, true, text(request.Target)) {
		requestDrop(outgoing)
		return 0, errors.New("the method or the URL is malformed")
	}
	return outgoing, nil
}

func upload(body uint32, data []byte, deadline timer) error {
	stream := child(outgoingBodyWrite, body)
	err := deadline.writeAll(stream, data)
	outputDrop(stream)
	if err != nil {
		outgoingBodyDrop(body)
		return err
	}
	plain(func(out unsafe.Pointer) { outgoingBodyFinish(body, false, 0, out) })
	return nil
}

func download(incoming uint32, limit int, deadline timer) (response Response, err error) {
	defer responseDrop(incoming)
	headers := responseHeaders(incoming)
	defer fieldsDrop(headers)
	body := child(responseConsume, incoming)
	defer incomingBodyDrop(body)
	stream := child(incomingBodyStream, body)
	defer inputDrop(stream)

	response.Status = int(responseStatus(incoming))
	response.Headers = infallible(liftEntries, func(out unsafe.Pointer) { fieldsEntries(headers, out) })
	response.Body, err = deadline.readAll(stream, limit)
	return response, err
}
