package http

import "errors"

// Adapter sends the requests of every Transport, since the sandbox has no sockets.
var Adapter = func(*Transport, *Request) (*Response, error) {
	return nil, errors.New("a plugin can send no request before func main")
}

// RoundTrip implements RoundTripper.
func (t *Transport) RoundTrip(request *Request) (*Response, error) { return Adapter(t, request) }
