package load

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// idleConnections is enough that a burst's connections are all used again.
const idleConnections = 4096

func send(ctx context.Context, plan Plan) ([]Result, error) {
	// Using the transport directly follows no redirect and uses no proxy.
	transport := &http.Transport{MaxIdleConnsPerHost: idleConnections, DisableCompression: true}
	defer transport.CloseIdleConnections()
	results := make([]Result, len(plan.Requests))
	var running sync.WaitGroup
	start := time.Now()
	for i, request := range plan.Requests {
		due := start.Add(request.At)
		time.Sleep(time.Until(due))
		if ctx.Err() != nil {
			break
		}
		running.Go(func() {
			ctx, cancel := context.WithDeadline(ctx, due.Add(plan.Deadline))
			defer cancel()
			results[i] = plan.fetch(ctx, transport, request)
			results[i].Request, results[i].Latency = request, time.Since(due)
		})
	}
	running.Wait()
	return results, ctx.Err()
}

// fetch returns the zero Result if no complete response arrives.
func (p *Plan) fetch(ctx context.Context, transport http.RoundTripper, request Request) Result {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://server"+request.Path, nil)
	if err != nil {
		return Result{}
	}
	req.URL.Host, req.Host = p.Addr.String(), "" // whatever the path says
	if request.Header != nil {
		req.Header = request.Header
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return Result{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return Result{}
	}
	return Result{Status: resp.StatusCode, CapturedHeader: resp.Header.Get(p.CaptureHeader), Body: string(body[:min(len(body), p.CaptureBodyBytes)])}
}
