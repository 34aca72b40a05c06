package main

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
)

// browserHeaders is what a browser sends through a proxy. Rows use a prefix of this list.
var browserHeaders = [][2]string{
	{"User-Agent", "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"},
	{"Accept", "application/json, text/plain, */*"},
	{"Accept-Language", "en-GB,en;q=0.5"},
	{"Accept-Encoding", "gzip, deflate, br, zstd"},
	{"Referer", "https://shop.example/catalogue"},
	{"X-Forwarded-Proto", "https"},
	{"X-Request-Id", "0b7f2c1e-55aa-4c1b-9d0e-3f1a6c7d8e90"},
	{"Traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"},
}

// requests returns one for each client, as a server gets them or as a client makes them.
func (w workload) requests(served bool) []*http.Request {
	requests := make([]*http.Request, w.clients)
	for i := range requests {
		url := fmt.Sprintf("http://shop.example/products/%d", i%w.urls)
		r := must(http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil))
		r.RemoteAddr, r.Header = w.address(i).String(), w.header(i)
		switch kind, name := w.by.Split(); kind {
		case "host":
			r.Host = user(i) + ".example"
		case "query":
			r.URL.RawQuery = name + "=" + user(i)
		case "path":
			r.URL.Path = "/products/" + user(i)
			r.SetPathValue(name, user(i))
		}
		if served {
			r.RequestURI = r.URL.RequestURI()
		}
		requests[i] = r
	}
	return requests
}

func user(client int) string { return fmt.Sprint("user-", client) }

// address returns a client's unique address. Each IPv6 client has its own /64, because limits are
// keyed by that prefix.
func (w workload) address(client int) netip.AddrPort {
	a, b, c := byte(client>>16), byte(client>>8), byte(client)
	ip := netip.AddrFrom4([4]byte{10, a, b, c})
	if w.mix != nil && w.mix.ipv6[client] {
		ip = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, a, b, c, 0x5e, 0xa1, 0x3c, 0xff, 0xfe, a, b, c})
	}
	return netip.AddrPortFrom(ip, uint16(40000+client%20000))
}

// header returns what a client sends, as HTTP headers or as gRPC metadata.
func (w workload) header(client int) http.Header {
	h, count := make(http.Header), w.headers
	if w.mix != nil {
		count = w.mix.headers[client]
	}
	switch kind, name := w.by.Split(); kind {
	case "header":
		h.Set(name, user(client))
	case "cookie":
		h.Set("Cookie", name+"="+user(client))
	}
	if w.cacheMode == perCaller {
		h.Set("Authorization", fmt.Sprintf("Bearer %040d", client))
		h.Set("Cookie", fmt.Sprintf("session=%032d", client))
	}
	for n := 0; len(h) < count; n++ {
		if n < len(browserHeaders) {
			h.Set(browserHeaders[n][0], browserHeaders[n][1])
		} else {
			h.Set(fmt.Sprint("X-Extra-", n), "some value or other")
		}
	}
	return h
}

// buildCacheKey returns the peers' cache key for r.
func (w workload) buildCacheKey(r *http.Request) string {
	key := r.Host + r.URL.RequestURI()
	if w.cacheMode == perCaller {
		key += "\x00" + r.Header.Get("Authorization") + "\x00" + r.Header.Get("Cookie")
	}
	return key
}

// cachedResponse is the peers' cache entry.
type cachedResponse struct {
	header http.Header
	body   []byte
}

// classifyResponse derives a call's state from its response.
func classifyResponse(status int, h http.Header) state {
	switch {
	case status == http.StatusTooManyRequests:
		return rejected
	case status != http.StatusOK:
		return failing
	case h["Age"] != nil:
		return degraded
	}
	return allowed
}
