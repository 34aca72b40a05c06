package connectmw

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
	"github.com/seawall-go/seawall/internal/protorpc"
)

func (i *interceptor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	p := &procedure{next: next}
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		c := &unaryCall{call: call{i, ctx, Request{req.Spec(), req.Peer(), req.Header(), req.Any()}}, procedure: p, req: req}
		if req.Spec().IsClient {
			return c.executeClient()
		}
		return c.executeHandler()
	}
}

// procedure is the state of one client or handler of a unary procedure.
type procedure struct {
	next connect.UnaryFunc
	// messageType is that of the first response, which may be dynamic or have no registered descriptor.
	messageType atomic.Pointer[protoreflect.MessageType]
}

// unaryCall is the [adapter.Handler] of a unary call.
type unaryCall struct {
	call
	*procedure
	req         connect.AnyRequest
	callInfo    connect.CallInfo // of a handler; nil on a client
	outerHeader adapter.Fields   // what outer interceptors have set in callInfo
	firstHeader http.Header      // a client's request header before the first attempt
}

type unaryResponse struct {
	connect.AnyResponse
	buffer   *metadataBuffer // nil for a fallback or a rejection, and on a client
	isExempt bool
}

func (c *unaryCall) executeClient() (connect.AnyResponse, error) {
	response, summary, err := c.outbound.Execute[unaryResponse](c.ctx, c.describeRequest(), c)
	if marker, isReported := c.ctx.Value(markerKey{}).(*Marker); isReported {
		if *marker = (Marker{}); err == nil {
			marker.Mark, marker.Age = findMarker(response.Header(), response.Trailer())
		}
	}
	if summary.Refusal != nil {
		return nil, c.newRejection(summary.Refusal)
	}
	return response.AnyResponse, err
}

func (c *unaryCall) executeHandler() (connect.AnyResponse, error) {
	var hasCallInfo bool
	if c.callInfo, hasCallInfo = connect.CallInfoForHandlerContext(c.ctx); !hasCallInfo {
		c.callInfo = newMetadataBuffer(nil) // a test has called the interceptor directly
	}
	header, trailer := c.callInfo.ResponseHeader(), c.callInfo.ResponseTrailer()
	c.outerHeader = appendFields(nil, header)
	response, summary, err := c.executeInbound()
	if response.buffer != nil {
		addFields(header, adapter.Fields(nil).AppendMap(response.buffer.header))
		addFields(trailer, adapter.Fields(nil).AppendMap(response.buffer.trailer))
	}
	refusal := findRefusal(err)
	switch {
	case response.isExempt, refusal == nil && !summary.Mark.Degraded():
		return response.AnyResponse, err
	case refusal != nil: // a handler may have wrapped it, and Connect would send all of that text
		response.AnyResponse, err = nil, c.newRejection(refusal)
	case err != nil:
		protorpc.SetMarker(trailer.Set, summary.Mark, summary.Age)
	case response.buffer != nil: // derived from a degraded call
		response.AnyResponse = c.copyResponse(response.AnyResponse)
		protorpc.SetMarker(response.Trailer().Set, summary.Mark, summary.Age)
	}
	if c.req.HTTPMethod() == http.MethodGet {
		if err == nil {
			caching.Forbid(response.Header())
			response.Header().Del("Cache-Control")
		}
		caching.Forbid(header)
		// An interceptor cannot delete what outer HTTP middleware has set.
		header["Cdn-Cache-Control"], header["Surrogate-Control"] = []string{"no-store"}, []string{"no-store"}
	}
	return response.AnyResponse, err
}

func (c *unaryCall) executeInbound() (unaryResponse, adapter.Summary, error) {
	request := c.describeRequest()
	execute := func(h adapter.Handler[unaryResponse]) (unaryResponse, adapter.Summary, error) {
		return c.inbound.Execute(c.ctx, request, h)
	}
	if c.inbound.HasReadTimeout(request, c) {
		return protorpc.ExecuteAsync(c.ctx, c.guard.Logger(), request.Path, c, execute)
	}
	return execute(c)
}

func (c *unaryCall) SendRequest(ctx context.Context, attempt adapter.Attempt) (response unaryResponse, result adapter.Result) {
	info, isClient := attempt.Info(), c.request.Spec.IsClient
	switch {
	case info.IsExempt:
		response.AnyResponse, result.Err = c.next(ctx, c.req)
		return unaryResponse{AnyResponse: response.AnyResponse, isExempt: true}, result
	case !isClient:
		response.buffer = newMetadataBuffer(c.callInfo)
		ctx = &bufferContext{ctx, response.buffer}
	case info.Number == 1:
		c.firstHeader = c.request.Header.Clone()
	default: // Connect, inner interceptors and a cookie jar all modify the header
		clear(c.request.Header)
		maps.Copy(c.request.Header, c.firstHeader.Clone())
	}
	var err error
	response.AnyResponse, err = c.next(ctx, c.req)
	if result = c.classifyResult(err); isClient {
		c.excludeInvalidRequest(&result, c.request.Message)
	}
	switch {
	case result.IsFailed():
		result.RetryAfter = parseRetryAfter(ctx, err)
	case err != nil:
		result.Mark, result.Age = Degraded(getMeta(err))
	default:
		c.recordResponse(attempt, &result, response)
	}
	return response, result
}

// recordResponse reads the type and the marker of a successful response, and caches it.
func (c *unaryCall) recordResponse(attempt adapter.Attempt, result *adapter.Result, response unaryResponse) {
	result.Mark, result.Age = findMarker(response.Header(), response.Trailer())
	message := protorpc.AsMessage(response.Any())
	if message == nil {
		return
	}
	if c.messageType.Load() == nil && isConnectResponse(response.AnyResponse) {
		c.responseTypes.Store(reflect.TypeOf(response.Any()), reflect.TypeOf(response.AnyResponse).Elem())
		c.messageType.Store(new(message.ProtoReflect().Type()))
	}
	if response.buffer != nil && !result.Mark.Degraded() {
		result.Mark, result.Age = findMarker(response.buffer.header, response.buffer.trailer)
	}
	if !attempt.Info().IsCacheable {
		return
	}
	head := adapter.ResponseHead{
		Header: appendFields(nil, response.Header()), Trailer: appendFields(nil, response.Trailer()),
		OuterHeader: c.outerHeader, HasInnerCredentials: c.getIdentity() == nil,
	}
	if response.buffer != nil {
		head.Header, head.Trailer = appendFields(head.Header, response.buffer.header), appendFields(head.Trailer, response.buffer.trailer)
	}
	result.IsComplete = true
	protorpc.RecordReply(attempt, result, &head, message)
}

func (c *unaryCall) DecodeFallback(fallback adapter.Fallback) (response unaryResponse, err error) {
	if protorpc.AsMessage(c.request.Message) == nil {
		return response, protorpc.ErrNotProtobuf
	}
	messageType, err := c.methods.Get(c.request.Spec.Procedure).ReplyType()
	if observed := c.messageType.Load(); observed != nil {
		messageType = *observed
	} else if err != nil {
		return response, err
	}
	message, err := protorpc.DecodeFallback(&fallback, messageType)
	if err != nil {
		return response, err
	}
	if response.AnyResponse = c.newResponse(message); c.request.Spec.IsClient && !isConnectResponse(response.AnyResponse) {
		return response, fmt.Errorf("no call has returned this type yet: pass connectmw.ResponseType[%s]()", reflect.TypeOf(message).Elem())
	}
	addFields(response.Header(), fallback.Header)
	addFields(response.Trailer(), fallback.Trailer)
	protorpc.SetMarker(response.Trailer().Set, fallback.Mark, fallback.Age)
	return response, nil
}

func (*unaryCall) DiscardResponse(unaryResponse) {}

func (*unaryCall) CanReplay() bool { return true }
