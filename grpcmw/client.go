package grpcmw

import (
	"context"
	"reflect"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/protorpc"
)

// UnaryClientInterceptor guards the unary calls that a client makes: by the policy with
// the most specific outbound pattern, or as [Only] says. A rejection is both a
// [*seawall.Refusal] and a gRPC status.
//
// No interceptor can read the credentials that a connection was dialled with, so
// last_good needs by or shared in the rules, or a [Caller].
func UnaryClientInterceptor(g *seawall.Guard, opts ...Option) grpc.UnaryClientInterceptor {
	cfg := newConfig(opts)
	endpoint := g.Outbound(cfg.policyName)
	pool := &sync.Pool{New: func() any { return &clientCall{call: call{config: cfg}} }}
	return func(ctx context.Context, path string, request, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		c := pool.Get().(*clientCall)
		c.ctx, c.request, c.reply, c.conn, c.invoker, c.options = ctx, request, reply, cc, invoker, opts
		c.setMethod(path)
		c.setTarget(cc)
		response, summary, err := endpoint.Execute[clientResponse](ctx, &adapter.Request{
			Host: c.target.host, Path: path, IsRead: c.method.IsRead, IsIdempotent: c.method.IsIdempotent,
		}, c)
		switch {
		case response.fallback != nil:
			protorpc.MoveFields(c.getReplyMessage(), response.fallback.message)
			c.options.setMetadata(response.fallback.buildMetadata)
		case summary.Refusal != nil:
			if summary.AttemptCount > 0 {
				resetReply(reply)
			}
			err = &rejectionError{refusal: summary.Refusal}
			c.options.setMetadata(func() (_, trailer metadata.MD) { return nil, newPushbackTrailer(ctx, summary.Refusal.RetryAfter) })
		}
		if !response.isExempt {
			c.options.notifyFinish(err)
		}
		c.ctx, c.request, c.reply, c.conn, c.invoker, c.options = nil, nil, nil, nil, nil, nil
		pool.Put(c)
		return err
	}
}

// clientCall is the [adapter.Handler] of a client's unary call. It is pooled.
type clientCall struct {
	call
	reply               any
	conn                *grpc.ClientConn
	invoker             grpc.UnaryInvoker
	options             callOptions
	hasInnerCredentials bool // set by BuildCacheKey
}

// clientResponse has no real reply, because grpc-go decodes that into the caller's message.
type clientResponse struct {
	fallback *fallbackReply
	isExempt bool
}

// clientAttempt holds an attempt's call options, and the metadata that they receive. It is not
// pooled, because an inner interceptor that hedges or mirrors may use the options after it has returned.
type clientAttempt struct {
	header, trailer metadata.MD
	options         [4]grpc.CallOption
}

// getReplyMessage returns the caller's reply, or nil if it is not a writable protobuf message.
func (c *clientCall) getReplyMessage() proto.Message {
	if reply := protorpc.AsMessage(c.reply); reply != nil && reply.ProtoReflect().IsValid() {
		return reply
	}
	return nil
}

func (c *clientCall) BuildCacheKey(key *adapter.CacheKey) bool {
	c.identifyCaller(key)
	reply := c.getReplyMessage()
	if reply == nil {
		return false
	}
	// The key has the reply's type, because bytes of another type could decode without an error.
	key.Variant = string(proto.MessageName(reply))
	authority, codec, hasCredentials := c.options.parse()
	if authority != "" {
		key.Variant += " " + authority
	}
	c.hasInnerCredentials = hasCredentials || c.conn == nil
	return c.setKeyBody(key, codec)
}

func (c *clientCall) SendRequest(ctx context.Context, attempt adapter.Attempt) (_ clientResponse, result adapter.Result) {
	info := attempt.Info()
	if info.IsExempt {
		result.Err = c.invoker(ctx, c.method.Path, c.request, c.reply, c.conn, c.options...)
		return clientResponse{isExempt: true}, result
	}
	a := new(clientAttempt)
	options := a.options[:0]
	for _, option := range c.options {
		if _, isOnFinish := option.(grpc.OnFinishCallOption); !isOnFinish { // runs once per call, not per attempt
			options = append(options, option)
		}
	}
	if options = append(options, grpc.Trailer(&a.trailer)); info.IsCacheable {
		options = append(options, grpc.Header(&a.header))
	}

	c.classifyResult(&result, c.invoker(ctx, c.method.Path, c.request, c.reply, c.conn, options...))
	c.excludeInvalidRequest(&result, c.request)
	if result.IsFailed() {
		result.RetryAfter = parseRetryAfter(ctx, result.Err, a.trailer)
	} else {
		result.Mark, result.Age = Degraded(a.trailer)
	}
	if info.IsCacheable {
		c.recordReply(attempt, &result, c.reply, a.header, a.trailer, c.hasInnerCredentials)
	}
	return clientResponse{}, result
}

func (c *clientCall) DecodeFallback(fallback adapter.Fallback) (response clientResponse, err error) {
	reply := c.getReplyMessage()
	if reply == nil {
		return response, protorpc.ErrNotProtobuf
	}
	response.fallback, err = c.decodeFallback(fallback, reply.ProtoReflect().Type())
	return response, err
}

func (c *clientCall) DiscardResponse(clientResponse) {
	if reply := c.getReplyMessage(); reply != nil {
		proto.Reset(reply)
	}
	c.options.setMetadata(func() (_, _ metadata.MD) { return nil, nil })
}

func (c *clientCall) CanReplay() bool { return true }

// resetReply clears a reply that the caller must not use, whatever its codec.
func resetReply(reply any) {
	value := reflect.ValueOf(reply)
	if value.Kind() != reflect.Pointer || value.IsNil() {
		return
	}
	if message := protorpc.AsMessage(reply); message != nil {
		proto.Reset(message)
	} else {
		value.Elem().SetZero()
	}
}

// callOptions are a caller's options, including the connection's defaults.
type callOptions []grpc.CallOption

// parse returns the options that affect caching.
func (options callOptions) parse() (authority, codec string, hasCredentials bool) {
	for _, option := range options {
		switch option := option.(type) {
		case grpc.PerRPCCredsCallOption:
			hasCredentials = option.Creds != nil
		case grpc.AuthorityOverrideCallOption:
			authority = option.Authority
		case grpc.ContentSubtypeCallOption:
			codec = option.ContentSubtype
		case grpc.ForceCodecCallOption:
			codec = option.Codec.Name()
		case grpc.ForceCodecV2CallOption:
			codec = option.CodecV2.Name()
		}
	}
	return authority, codec, hasCredentials
}

// setMetadata replaces what the caller receives through grpc.Header and
// grpc.Trailer. It calls build once for each of those options.
func (options callOptions) setMetadata(build func() (header, trailer metadata.MD)) {
	for _, option := range options {
		switch option := option.(type) {
		case grpc.HeaderCallOption:
			*option.HeaderAddr, _ = build()
		case grpc.TrailerCallOption:
			_, *option.TrailerAddr = build()
		}
	}
}

// notifyFinish runs the callbacks of grpc.OnFinish, for a call in which grpc-go did not receive them.
func (options callOptions) notifyFinish(err error) {
	for _, option := range options {
		if option, isOnFinish := option.(grpc.OnFinishCallOption); isOnFinish {
			option.OnFinish(err)
		}
	}
}
