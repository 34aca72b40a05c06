package engine

import "github.com/seawall-go/seawall/adapter"

// HasReadTimeout reports whether request is a read whose policy has a timeout.
func (ep *Endpoint) HasReadTimeout(request *adapter.Request, reader adapter.RequestReader) bool {
	c := ep.engine.calls.Get().(*call)
	c.request = *request
	route := ep.findRoute(c, reader)
	ep.engine.recycle(c)
	return route != nil && route.Policy.Timeout > 0 && (request.IsRead || route.Policy.ReadOnly)
}
