package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/wasihttp"
)

type order struct {
	Method, URL string
	// Digits is how many times the body has "0123456789".
	Digits           int
	MaxResponseBytes int
	Timeout          kubegraft.Duration
	// Repeats is how many times to send it beforehand, in the same call.
	Repeats int
}

func fetch(ctx context.Context, _ kubegraft.Key, argument string) (any, error) {
	var order order
	if err := json.Unmarshal([]byte(argument), &order); err != nil {
		return nil, err
	}
	for range order.Repeats {
		_, _ = order.send(ctx)
	}
	return order.send(ctx)
}

func (o order) send(ctx context.Context) (report, error) {
	sent := strings.Repeat("0123456789", o.Digits)
	request, err := http.NewRequestWithContext(ctx, o.Method, o.URL, strings.NewReader(sent))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"X-Tag": {"a", "b"}, "Connection": {"close"}}
	client := http.Client{Transport: wasihttp.Transport{MaxResponseBytes: o.MaxResponseBytes}, Timeout: o.Timeout.Duration}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return report{"status": response.StatusCode, "saw": response.Header.Values("X-Saw"), "echoed": string(body) == sent}, err
}
