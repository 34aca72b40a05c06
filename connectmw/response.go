package connectmw

import (
	"context"
	"net/http"
	"reflect"

	"connectrpc.com/connect"

	"github.com/seawall-go/seawall/adapter"
)

// newResponse returns a *connect.Response[T] for a message of type *T or, if that
// type is not yet known, an untypedResponse.
func (i *interceptor) newResponse(message any) connect.AnyResponse {
	responseType, isKnown := i.responseTypes.Load(reflect.TypeOf(message))
	if !isKnown {
		return &untypedResponse{message: message}
	}
	response := reflect.New(responseType.(reflect.Type))
	response.Elem().FieldByName("Msg").Set(reflect.ValueOf(message))
	return response.Interface().(connect.AnyResponse)
}

// copyResponse returns response with headers and trailers of its own. A handler may return one response to many calls.
func (i *interceptor) copyResponse(response connect.AnyResponse) connect.AnyResponse {
	clone := i.newResponse(response.Any())
	addFields(clone.Header(), adapter.Fields(nil).AppendMap(response.Header()))
	addFields(clone.Trailer(), adapter.Fields(nil).AppendMap(response.Trailer()))
	return clone
}

// untypedResponse suffices for a handler, where Connect uses only the methods of [connect.AnyResponse].
type untypedResponse struct {
	connect.Response[struct{}]
	message any
}

func (r *untypedResponse) Any() any { return r.message }

// isConnectResponse reports whether response is a *connect.Response[T], and not a type that embeds one.
func isConnectResponse(response connect.AnyResponse) bool {
	t := reflect.TypeOf(response)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == reflect.TypeFor[connect.Spec]().PkgPath()
}

func addFields(h http.Header, fields adapter.Fields) {
	for _, field := range fields {
		h.Add(field.Name, field.Value)
	}
}

// metadataBuffer is the [connect.CallInfo] of a unary handler. What the handler sets in it is dropped
// if the response is replaced, and a handler that outlives its timeout shares no map with Connect.
type metadataBuffer struct {
	connect.CallInfo
	header, trailer http.Header
}

func newMetadataBuffer(info connect.CallInfo) *metadataBuffer {
	return &metadataBuffer{info, http.Header{}, http.Header{}}
}

func (b *metadataBuffer) ResponseHeader() http.Header { return b.header }

func (b *metadataBuffer) ResponseTrailer() http.Header { return b.trailer }

// bufferContext makes [connect.CallInfoForHandlerContext] return buffer. Connect does not export its context key.
type bufferContext struct {
	context.Context
	buffer *metadataBuffer
}

func (c *bufferContext) Value(key any) any {
	value := c.Context.Value(key)
	if value == any(c.buffer.CallInfo) {
		return c.buffer
	}
	return value
}
