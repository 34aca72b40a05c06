// Package httpmw applies a [seawall.Guard] to an http.Handler, with [Middleware],
// and to an http.Client, with [Transport].
//
// Both are transparent to a healthy call: streams, upgrades, interim responses
// and trailers pass through, on HTTP/1.1 and HTTP/2.
//
// A fallback is sent without running anything inside the middleware, so
// authenticate outside it. For a client, add credentials outside the transport,
// so that they are part of the cache key.
package httpmw
