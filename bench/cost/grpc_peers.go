package main

import (
	"context"
	"net"
	"strings"

	"github.com/failsafe-go/failsafe-go/failsafegrpc"
	"github.com/go-chi/httprate"
	"github.com/patrickmn/go-cache"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// metadataReader reads a call's incoming or outgoing metadata.
type metadataReader func(ctx context.Context, name string) []string

var incoming, outgoing metadataReader = metadata.ValueFromIncomingContext, metadata.ValueFromOutgoingContext

func (s metadataReader) get(ctx context.Context, name string) string {
	return strings.Join(s(ctx, name), ",")
}

// caller returns the caller's identity, for the cache key.
func (s metadataReader) caller(ctx context.Context) string {
	return s.get(ctx, "authorization") + "\x00" + s.get(ctx, "cookie")
}

// limitKey returns the peers' key of the limit.
func (s metadataReader) limitKey(w workload) func(context.Context) string {
	kind, name := w.by.Split()
	name = strings.ToLower(name)
	return keyedBy(w, func(ctx context.Context) string {
		if kind == "ip" {
			p, _ := peer.FromContext(ctx)
			return httprate.CanonicalizeIP(p.Addr.(*net.TCPAddr).IP.String())
		}
		return s.get(ctx, name)
	})
}

// byMethod makes a peer look up its stack in a map of w.policies methods, if Seawall must match
// patterns too.
func byMethod[S any](w workload, stack S) func(method string) S {
	if w.policies == 0 {
		return func(string) S { return stack }
	}
	stacks := make(map[string]S)
	for _, pattern := range w.grpcPatterns() {
		stacks[pattern] = stack
	}
	return func(method string) S { return stacks[method] }
}

func newBaselineServer(w workload) grpc.UnaryServerInterceptor {
	stackFor, key := byMethod(w, newBaseline[any](w)), incoming.limitKey(w)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return stackFor(info.FullMethod).run(ctx, key(ctx), func() (any, error) { return handler(ctx, req) })
	}
}

func failsafeServer(w workload) grpc.UnaryServerInterceptor {
	stackFor, key := byMethod(w, failsafeByKey(w, failedByError[any], failsafegrpc.NewUnaryServerInterceptor[any])), incoming.limitKey(w)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return stackFor(info.FullMethod)(key(ctx))(ctx, req, info, handler)
	}
}

func newBaselineClient(w workload) grpc.UnaryClientInterceptor {
	stackFor, key := byMethod(w, newBaseline[struct{}](w)), outgoing.limitKey(w)
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		_, err := stackFor(method).run(ctx, key(ctx), func() (struct{}, error) { return struct{}{}, invoke(ctx, method, req, reply, cc, opts...) })
		return err
	}
}

func failsafeClient(w workload) grpc.UnaryClientInterceptor {
	stackFor, key := byMethod(w, failsafeByKey(w, failedByError[any], failsafegrpc.NewUnaryClientInterceptor[any])), outgoing.limitKey(w)
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		return stackFor(method)(key(ctx))(ctx, method, req, reply, cc, invoke, opts...)
	}
}

// asStatus converts a peer's rejection to a gRPC status error.
func asStatus(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Error(codes.ResourceExhausted, err.Error())
}

// replyCache is the peers' last-good cache.
type replyCache struct {
	entries        *cache.Cache
	tel            *telemetry
	perCaller      bool
	metadataReader metadataReader
}

// storeOrFallBack caches reply if err is nil. Otherwise it returns the cached reply, if any, instead of
// err.
func (r replyCache) storeOrFallBack(ctx context.Context, req, reply any, err error) (old []byte, _ error) {
	r.tel.count(ctx, allowed)
	if r.entries == nil {
		return nil, asStatus(err)
	}
	key := method + string(must(proto.MarshalOptions{Deterministic: true}.Marshal(req.(proto.Message))))
	if r.perCaller {
		key += "\x00" + r.metadataReader.caller(ctx)
	}
	if err == nil {
		r.entries.Set(key, must(proto.Marshal(reply.(proto.Message))), cache.DefaultExpiration)
	} else if v, ok := r.entries.Get(key); ok {
		return v.([]byte), nil
	}
	return nil, asStatus(err)
}

func serverWithLastGood(w workload, tel *telemetry, next grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	store := replyCache{newCache(w), tel, w.cacheMode == perCaller, incoming}
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		reply, err := next(ctx, req, info, handler)
		old, err := store.storeOrFallBack(ctx, req, reply, err)
		if old != nil {
			fresh := new(wrapperspb.BytesValue)
			return fresh, proto.Unmarshal(old, fresh)
		}
		return reply, err
	}
}

func clientWithLastGood(w workload, tel *telemetry, next grpc.UnaryClientInterceptor) grpc.UnaryClientInterceptor {
	store := replyCache{newCache(w), tel, w.cacheMode == perCaller, outgoing}
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		old, err := store.storeOrFallBack(ctx, req, reply, next(ctx, method, req, reply, cc, invoke, opts...))
		if old != nil {
			return proto.Unmarshal(old, reply.(proto.Message))
		}
		return err
	}
}
