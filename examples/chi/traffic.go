package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"
)

// sendTraffic sends about ten requests a second until ctx is cancelled.
func sendTraffic(ctx context.Context, shopAddr string) {
	client := &http.Client{Transport: newFixedAddressTransport(shopAddr), Timeout: 5 * time.Second}
	defer client.CloseIdleConnections()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(200 * time.Millisecond)):
			sendRandomRequest(ctx, client)
		}
	}
}

// sendRandomRequest ignores errors, because the guard has already counted them.
func sendRandomRequest(ctx context.Context, client *http.Client) {
	id := rand.N(len(stock)) + 1
	method, path := http.MethodGet, fmt.Sprintf("/products/%d", id)
	switch percentile := rand.N(100); {
	case percentile < 20:
		path += "/comments"
	case percentile < 40:
		path = "/recommendations"
	case percentile < 47:
		method, path = http.MethodPost, fmt.Sprintf("/checkout?product=%d", id)
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://shop"+path, nil)
	if err != nil {
		return
	}
	req.Header.Set("X-User", fmt.Sprintf("customer-%d", rand.N(1000)))
	if resp, err := client.Do(req); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
}
