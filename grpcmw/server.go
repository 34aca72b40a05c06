package grpcmw

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/protorpc"
)

// UnaryServerInterceptor guards the unary calls that a server receives: by the global
// inbound rules and the policy with the most specific inbound pattern, or as [Only] says.
// The policy's timeout is the deadline of the handler's context. The handler of a read with a
// timeout runs on its own goroutine, so that the client gets a response when it expires.
func UnaryServerInterceptor(g *seawall.Guard, opts ...Option) grpc.UnaryServerInterceptor {
	cfg := newConfig(opts)
	endpoint := g.Inbound(cfg.policyName)
	pool := &sync.Pool{New: func() any { return &serverCall{call: call{config: cfg}} }}
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		c := pool.Get().(*serverCall)
		c.ctx, c.request, c.handler = ctx, request, handler
		c.setMethod(info.FullMethod)
		response, summary, err := c.execute(g, endpoint, pool)

		// Setting metadata fails only if the handler has sent its header, or the client has disconnected.
		if response.fallback != nil {
			header, trailer := response.fallback.buildMetadata()
			_ = grpc.SetHeader(ctx, header)
			_ = grpc.SetTrailer(ctx, trailer)
			return response.fallback.message, nil
		}
		response.buffer.flush()
		if !response.isExempt && (err != nil || summary.Mark.Degraded()) {
			var trailer metadata.MD
			trailer, err = buildFinalStatus(ctx, &summary, err)
			_ = grpc.SetTrailer(ctx, trailer)
		}
		return response.reply, err
	}
}

// execute makes the call, and returns c to pool once the handler has returned.
func (c *serverCall) execute(g *seawall.Guard, endpoint *seawall.Endpoint, pool *sync.Pool) (serverResponse, adapter.Summary, error) {
	request := adapter.Request{Path: c.method.Path, Peer: getPeerAddress(c.ctx), IsRead: c.method.IsRead}
	if !endpoint.HasReadTimeout(&request, c) {
		defer c.release(pool)
		return endpoint.Execute[serverResponse](c.ctx, &request, c)
	}
	asyncRequest := request // request stays on the stack
	return protorpc.ExecuteAsync(c.ctx, g.Logger(), request.Path, c, func(h adapter.Handler[serverResponse]) (serverResponse, adapter.Summary, error) {
		defer c.release(pool)
		return endpoint.Execute(c.ctx, &asyncRequest, h)
	})
}

func (c *serverCall) release(pool *sync.Pool) {
	c.ctx, c.request, c.handler = nil, nil, nil
	pool.Put(c)
}

// buildFinalStatus returns the trailer that a server adds to a call that ended with err, and the
// error to send. There is no header, since standard clients retry only a trailers-only response.
func buildFinalStatus(ctx context.Context, summary *adapter.Summary, err error) (trailer metadata.MD, _ error) {
	// A handler may have wrapped the rejection of a call that it made, and grpc-go would send all of that text.
	if refusal := findRefusal(err); refusal != nil {
		trailer, err = newPushbackTrailer(ctx, refusal.RetryAfter), &rejectionError{refusal: refusal, isPublic: true}
	} else if summary.Mark.Degraded() {
		trailer = newMarkedTrailer(nil, summary.Mark, summary.Age)
	}
	// Do not repeat what a handler or another interceptor has set: repeated pushback forbids a retry.
	if trailer != nil {
		for name := range getTrailer(grpc.ServerTransportStreamFromContext(ctx)) {
			delete(trailer, name)
		}
	}
	return trailer, err
}

// getTrailer returns the trailer that has been set so far, or nil if stream does not expose it.
func getTrailer(stream grpc.ServerTransportStream) metadata.MD {
	if s, hasTrailer := stream.(interface{ Trailer() metadata.MD }); hasTrailer {
		return s.Trailer()
	}
	return nil
}

// serverCall is the [adapter.Handler] of a unary call to a server. It is pooled.
type serverCall struct {
	call
	handler           grpc.UnaryHandler
	isIdentityUnknown bool // set by BuildCacheKey
}

// serverResponse is either what the handler returned, or a fallback.
type serverResponse struct {
	reply    any
	buffer   *metadataBuffer // nil if the handler's metadata went directly to grpc-go
	fallback *fallbackReply
	isExempt bool
}

func (c *serverCall) BuildCacheKey(key *adapter.CacheKey) bool {
	c.identifyCaller(key)
	key.Variant, c.isIdentityUnknown = "grpc", key.IsIdentityUnknown
	var codec string
	if contentTypes := c.Header("content-type"); len(contentTypes) > 0 {
		_, codec, _ = strings.Cut(contentTypes[0], "+")
	}
	return c.setKeyBody(key, codec)
}

func (c *serverCall) SendRequest(ctx context.Context, attempt adapter.Attempt) (response serverResponse, result adapter.Result) {
	info := attempt.Info()
	if !info.IsReplaceable && !info.IsCacheable {
		response.reply, result.Err = c.handler(ctx, c.request)
		if response.isExempt = info.IsExempt; !info.IsExempt {
			c.classifyResult(&result, result.Err)
		}
		return response, result
	}

	if stream := grpc.ServerTransportStreamFromContext(ctx); stream != nil {
		response.buffer = &metadataBuffer{stream: stream}
		ctx = grpc.NewContextWithServerTransportStream(ctx, response.buffer)
	}
	unreturned := response.buffer
	defer func() { unreturned.flush() }() // a panic has no fallback, so its metadata is sent
	response.reply, result.Err = c.handler(ctx, c.request)
	header, trailer := response.buffer.stop()
	if c.classifyResult(&result, result.Err); !result.IsFailed() {
		result.Mark, result.Age = Degraded(trailer)
	}
	if result.Err == nil {
		c.method.RecordReplyType(response.reply)
	}
	if info.IsCacheable {
		c.recordReply(attempt, &result, response.reply, header, trailer, c.isIdentityUnknown)
	}
	unreturned = nil
	return response, result
}

func (c *serverCall) DecodeFallback(fallback adapter.Fallback) (response serverResponse, _ error) {
	replyType, err := c.method.ReplyType()
	if err == nil {
		response.fallback, err = c.decodeFallback(fallback, replyType)
	}
	return response, err
}

// DiscardResponse drops the handler's metadata by never flushing it.
func (c *serverCall) DiscardResponse(serverResponse) {}

// UnwrapContext returns ctx with the transport stream that Seawall's interceptors received.
// Pass it to grpc.SetSendCompressor and grpc.ClientSupportedCompressors, which accept only
// grpc-go's own stream. Metadata that is set through it is sent even with a fallback or a rejection.
func UnwrapContext(ctx context.Context) context.Context {
	if buffer, isBuffer := grpc.ServerTransportStreamFromContext(ctx).(*metadataBuffer); isBuffer {
		return grpc.NewContextWithServerTransportStream(ctx, unwrapStream(buffer))
	}
	return ctx
}

func unwrapStream(stream grpc.ServerTransportStream) grpc.ServerTransportStream {
	if buffer, isBuffer := stream.(*metadataBuffer); isBuffer {
		return unwrapStream(buffer.stream)
	}
	return stream
}

// metadataBuffer is a unary handler's transport stream. It buffers the metadata that the
// handler sets, because grpc-go cannot remove any if a fallback or a rejection replaces
// the reply. A handler may retain it, so it is not pooled.
type metadataBuffer struct {
	stream grpc.ServerTransportStream

	mu              sync.Mutex
	header, trailer metadata.MD
	isHeaderSent    bool // by the handler
	isStopped       bool
}

func (b *metadataBuffer) Method() string { return b.stream.Method() }

func (b *metadataBuffer) SetHeader(md metadata.MD) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isHeaderSent || b.isStopped {
		return b.stream.SetHeader(md)
	}
	b.header = metadata.Join(b.header, md)
	return nil
}

// SendHeader does not buffer, since the client may be waiting for the header.
func (b *metadataBuffer) SendHeader(md metadata.MD) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isHeaderSent || b.isStopped {
		return b.stream.SendHeader(md)
	}
	b.header, b.isHeaderSent = metadata.Join(b.header, md), true
	return b.stream.SendHeader(b.header)
}

func (b *metadataBuffer) SetTrailer(md metadata.MD) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isStopped {
		return b.stream.SetTrailer(md)
	}
	b.trailer = metadata.Join(b.trailer, md)
	return nil
}

// Trailer returns what has been set so far, as grpc-go's own stream does.
func (b *metadataBuffer) Trailer() metadata.MD {
	b.mu.Lock()
	defer b.mu.Unlock()
	return metadata.Join(getTrailer(b.stream), b.trailer)
}

// stop ends buffering, and returns what the handler set, which no longer changes. b may be nil.
func (b *metadataBuffer) stop() (header, trailer metadata.MD) {
	if b == nil {
		return nil, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isStopped = true
	return b.header, b.trailer
}

// flush ends buffering, and passes the metadata on. That fails only if the client has disconnected.
func (b *metadataBuffer) flush() {
	header, trailer := b.stop()
	if len(header) > 0 && !b.isHeaderSent {
		_ = b.stream.SetHeader(header)
	}
	if len(trailer) > 0 {
		_ = b.stream.SetTrailer(trailer)
	}
}
