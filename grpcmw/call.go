package grpcmw

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// call is the part of [adapter.Handler] that all four interceptors share.
type call struct {
	*config
	ctx     context.Context
	method  *protorpc.Method
	request any     // nil for a stream, which is admitted before its first message
	target  *target // nil on a server

	omitsMetadata bool // from the cache key; set by identifyCaller
}

// setMethod skips the lookup if a pooled call last had the same path.
func (c *call) setMethod(path string) {
	if c.method == nil || c.method.Path != path {
		c.method = c.methods.Get(path)
	}
}

func (c *call) Header(name string) []string {
	switch {
	case c.target != nil:
		return metadata.ValueFromOutgoingContext(c.ctx, name)
	case name == "Host":
		name = ":authority"
	}
	return metadata.ValueFromIncomingContext(c.ctx, name)
}

func (c *call) LimitKey(kind rules.KeyKind, name string) (string, bool) {
	if fn := c.keyFuncs[name]; kind == rules.ByKey && fn != nil {
		return fn(c.ctx, c.method.Path, c.request), true
	}
	return protorpc.FindLimitKey(c, c.method.Path, c.request, kind, name)
}

// setKeyBody sets key.Body, and reports whether the call is cacheable. codec is the content
// subtype. With another codec than protobuf, only a fallback function uses the body.
func (c *call) setKeyBody(key *adapter.CacheKey, codec string) bool {
	return protorpc.SetKeyBody(key, c.request) && (codec == "" || strings.EqualFold(codec, "proto"))
}

// classifyResult fills in result for an attempt that ended with err.
func (c *call) classifyResult(result *adapter.Result, err error) {
	if err != nil {
		classifyError(result, err)
	} else if !c.method.IsRead {
		result.Invalidation = adapter.Written
	}
	if c.classify != nil {
		result.SetOutcome(c.classify(c.ctx, c.method.Path, err))
	}
}

// excludeInvalidRequest makes result neutral if grpc-go rejected request, or the call's
// metadata, before sending it. That is INTERNAL too, so an end user's invalid
// text could otherwise open the circuit breaker for everyone.
func (c *call) excludeInvalidRequest(result *adapter.Result, request any) {
	if getCode(result.Err) == codes.Internal && isInvalidRequest(c.ctx, request) {
		result.SetOutcome(verdict.Neutral)
	}
}

// recordReply caches the reply of a successful attempt.
func (c *call) recordReply(attempt adapter.Attempt, result *adapter.Result, reply any, header, trailer metadata.MD, hasInnerCredentials bool) {
	if c.omitsMetadata && (header["vary"] != nil || trailer["vary"] != nil) {
		c.hasSeenVary.Store(true)
		return // the key lacks the values that selected this reply
	}
	if message := protorpc.AsMessage(reply); message != nil && result.Err == nil && result.Outcome == verdict.Success {
		result.IsComplete = true
		head := adapter.ResponseHead{Header: toFields(header), Trailer: toFields(trailer), HasInnerCredentials: hasInnerCredentials}
		protorpc.RecordReply(attempt, result, &head, message)
	}
}

// toFields returns md without the entries that grpc-go sets itself.
func toFields(md metadata.MD) (fields adapter.Fields) {
	for name, values := range md {
		if name != "content-type" && !strings.HasPrefix(name, "grpc-") {
			for _, value := range values {
				fields = append(fields, adapter.Field{Name: name, Value: value})
			}
		}
	}
	return fields
}

func toMetadata(fields adapter.Fields) metadata.MD {
	md := make(metadata.MD, len(fields))
	for _, field := range fields {
		md.Append(field.Name, field.Value)
	}
	return md
}
