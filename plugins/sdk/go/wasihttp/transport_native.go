//go:build !wasip1

package wasihttp

import "net/http"

func (Transport) roundTrip(request *http.Request) (*http.Response, error) {
	return http.DefaultTransport.RoundTrip(request)
}
