// Package wasihttp sends net/http's requests through the host, as a plugin has no sockets:
//
//	client := &http.Client{Transport: wasihttp.Transport{}, Timeout: 10 * time.Second}
//
// The manifest must list each origin in its Capabilities.Network, and the operator must grant it.
package wasihttp

import "net/http"

// Transport is an [http.RoundTripper]. It holds both bodies in memory, and no other goroutine runs while it
// waits. A request without a deadline has 30 seconds.
//
// In a native build it is [http.DefaultTransport], so that tests can use net/http/httptest.
type Transport struct {
	// MaxResponseBytes limits a response's body. Default: 8 MiB.
	MaxResponseBytes int
}

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	return t.roundTrip(request)
}
