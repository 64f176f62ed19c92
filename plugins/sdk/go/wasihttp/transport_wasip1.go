package wasihttp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/wasm"
)

const defaultMaxResponseBytes = 8 << 20

func (t Transport) roundTrip(request *http.Request) (*http.Response, error) {
	outgoing, err := convert(request)
	if err != nil {
		return nil, err
	}
	outgoing.MaxResponseBytes = cmp.Or(t.MaxResponseBytes, defaultMaxResponseBytes)
	incoming, err := wasm.Exchange(outgoing)
	if err != nil {
		return nil, err
	}
	response := &http.Response{
		Status:        fmt.Sprint(incoming.Status, " ", http.StatusText(incoming.Status)),
		StatusCode:    incoming.Status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        http.Header{},
		Body:          io.NopCloser(bytes.NewReader(incoming.Body)),
		ContentLength: int64(len(incoming.Body)),
		Request:       request,
	}
	for _, header := range incoming.Headers {
		response.Header.Add(header.Key, string(header.Value))
	}
	if length, err := strconv.ParseInt(response.Header.Get("Content-Length"), 10, 64); err == nil {
		// The answer to a HEAD has a length and no body.
		response.ContentLength = length
	}
	return response, nil
}

func convert(request *http.Request) (outgoing wasm.Request, err error) {
	if request.Body != nil {
		defer request.Body.Close()
		if outgoing.Body, err = io.ReadAll(request.Body); err != nil {
			return outgoing, err
		}
	}
	url := request.URL
	if url.Scheme != "http" && url.Scheme != "https" {
		return outgoing, fmt.Errorf("the scheme %q is not http or https", url.Scheme)
	}
	if request.Host != "" && request.Host != url.Host {
		return outgoing, errors.New("the request's Host differs from its URL's, which the host does not allow")
	}
	outgoing.Method = cmp.Or(request.Method, http.MethodGet)
	outgoing.TLS, outgoing.Authority, outgoing.Target = url.Scheme == "https", url.Host, url.RequestURI()

	header := http.Header{}
	for name, values := range request.Header {
		name = http.CanonicalHeaderKey(name)
		header[name] = append(header[name], values...)
	}
	// The host manages connections, and refuses the headers about them that libraries like to set.
	for _, name := range []string{"Connection", "Keep-Alive", "Host", "Transfer-Encoding", "Content-Length"} {
		delete(header, name)
	}
	if len(outgoing.Body) > 0 || slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch}, outgoing.Method) {
		header.Set("Content-Length", strconv.Itoa(len(outgoing.Body)))
	}
	for name, values := range header {
		for _, value := range values {
			outgoing.Headers = append(outgoing.Headers, host.Entry{Key: name, Value: []byte(value)})
		}
	}

	outgoing.Timeout = wasm.HostTimeout
	if deadline, ok := request.Context().Deadline(); ok {
		outgoing.Timeout = time.Until(deadline)
	}
	return outgoing, request.Context().Err()
}
