package grpcmw

import (
	"context"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// Degraded reads the degradation marker from the trailer of a call, as grpc.Trailer or a
// stream's Trailer method gives it. mark is zero for a real reply. age is that of the
// oldest cache entry that the reply was derived from, in whole seconds.
func Degraded(trailer metadata.MD) (mark verdict.Mark, age time.Duration) {
	return protorpc.ParseMarker(trailer[protorpc.MarkerKey], trailer[protorpc.AgeKey])
}

// newMarkedTrailer returns a trailer that has fields and a degradation marker.
func newMarkedTrailer(fields adapter.Fields, mark verdict.Mark, age time.Duration) metadata.MD {
	trailer := toMetadata(fields)
	protorpc.SetMarker(func(key, value string) { trailer[key] = []string{value} }, mark, age)
	return trailer
}

// fallbackReply is a step of the fallback chain, decoded.
type fallbackReply struct {
	adapter.Fallback
	message proto.Message
}

func (c *call) decodeFallback(response adapter.Fallback, replyType protoreflect.MessageType) (*fallbackReply, error) {
	if protorpc.AsMessage(c.request) == nil {
		return nil, protorpc.ErrNotProtobuf
	}
	message, err := protorpc.DecodeFallback(&response, replyType)
	return &fallbackReply{response, message}, err
}

func (r *fallbackReply) buildMetadata() (header, trailer metadata.MD) {
	if len(r.Header) > 0 {
		header = toMetadata(r.Header)
	}
	return header, newMarkedTrailer(r.Trailer, r.Mark, r.Age)
}

// Fallback converts a function of a method's own messages to one for [seawall.WithFallback].
// The next step of the fallback chain is tried if fn returns an error or a nil reply, and for
// calls of the policy that have other message types or are not gRPC.
func Fallback[Req, Reply proto.Message](fn func(ctx context.Context, req Req, cause verdict.Cause) (Reply, error)) fallback.Func {
	return protorpc.NewFallbackFunc(fn)
}

// Check reports each default and preset in set that is not the JSON of its method's
// reply, and each pattern or preset that names a method which its service lacks. It covers
// the services whose generated code is linked in, and checks a default against the methods
// that its policy names in full. It also returns the error of [rules.Set.Resolve].
//
// Call it at startup or in a test. The interceptors detect an invalid default or
// preset only once its method is called, and then log and skip it.
func Check(set rules.Set) error { return protorpc.Check(set) }
