package seawall

import "github.com/seawall-go/seawall/adapter"

// HasReadTimeout reports whether request is a read whose policy has a timeout. An adapter that
// can respond only by returning calls Execute on another goroutine for such a request, and
// returns what its [adapter.EarlyResponder] receives.
func (e *Endpoint) HasReadTimeout(request *adapter.Request, reader adapter.RequestReader) bool {
	return e.endpoint.HasReadTimeout(request, reader)
}
