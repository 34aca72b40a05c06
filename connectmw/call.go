package connectmw

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"connectrpc.com/connect"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clientip"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/rules"
)

// Request is a unary or streaming call, as the functions of options receive it. They must not modify it.
type Request struct {
	Spec   connect.Spec
	Peer   connect.Peer
	Header http.Header
	// Message is nil for a stream, which is admitted before its first message.
	Message any
}

// call is the part of [adapter.Handler] that all kinds of call share.
type call struct {
	*interceptor
	ctx     context.Context
	request Request
}

func (c *call) describeRequest() *adapter.Request {
	spec := &c.request.Spec
	method := c.methods.Get(spec.Procedure)
	request := &adapter.Request{
		Host: c.request.Peer.Addr, Path: spec.Procedure, IsStream: spec.StreamType != connect.StreamTypeUnary,
		IsRead:       method.IsRead || spec.IdempotencyLevel == connect.IdempotencyNoSideEffects,
		IsIdempotent: method.IsIdempotent || spec.IdempotencyLevel == connect.IdempotencyIdempotent,
	}
	if !spec.IsClient {
		request.Host, request.Peer = c.request.Header.Get("Host"), clientip.Parse(c.request.Peer.Addr)
	}
	return request
}

func (c *call) Header(name string) []string { return c.request.Header[name] }

func (c *call) LimitKey(kind rules.KeyKind, name string) (string, bool) {
	if fn := c.keyFuncs[name]; kind == rules.ByKey && fn != nil {
		return fn(c.ctx, c.request), true
	}
	return protorpc.FindLimitKey(c, c.request.Spec.Procedure, c.request.Message, kind, name)
}

func (c *call) BuildCacheKey(key *adapter.CacheKey) bool {
	key.Header, key.IsIdentityUnknown = appendFields(key.Header, c.request.Header), true
	if sent := c.getIdentity(); sent != nil {
		key.Certificate, key.IsIdentityUnknown = sent.certificate, false
		merged := c.request.Header.Clone()
		for name, values := range sent.header { // authentication may have removed or replaced a token
			if !slices.Equal(merged[name], values) {
				merged[name] = append(merged[name], values...)
			}
		}
		key.Header = appendFields(key.Header[:0], merged)
	}
	if c.getCaller != nil {
		key.HasCaller, key.Caller = true, c.getCaller(c.ctx, c.request)
	}
	key.Variant = "connect " + encodeCustomQuery(c.request.Peer.Query)
	return protorpc.SetKeyBody(key, c.request.Message)
}

// DecodeFallback and DiscardResponse complete the handler of a stream, whose response is whether it is exempt.
func (*call) DecodeFallback(adapter.Fallback) (bool, error) {
	return false, errors.New("a stream has no fallback")
}

func (*call) DiscardResponse(bool) {}

// classifyResult returns the result of an attempt that ended with err.
func (c *call) classifyResult(err error) (result adapter.Result) {
	if err != nil {
		classifyError(&result, err)
	} else {
		result.Invalidation = adapter.Written // the engine ignores it for a read
	}
	if c.classify != nil {
		result.SetOutcome(c.classify(c.ctx, c.request, err))
	}
	return result
}

// appendFields appends h without the fields that Connect sets for one exchange.
func appendFields(fields adapter.Fields, h http.Header) adapter.Fields {
	return slices.DeleteFunc(fields.AppendMap(h), func(field adapter.Field) bool {
		switch field.Name {
		case "Content-Type", "Content-Length", "Content-Encoding", "Accept-Encoding",
			"Connect-Timeout-Ms", "Connect-Protocol-Version", "Connect-Content-Encoding", "Connect-Accept-Encoding",
			"Grpc-Timeout", "Grpc-Encoding", "Grpc-Accept-Encoding", "Grpc-Status", "Grpc-Message":
			return true
		}
		return false
	})
}

// encodeCustomQuery returns the parameters that a handler may read, and that are not the protocol's.
func encodeCustomQuery(query url.Values) string {
	query = maps.Clone(query)
	for _, name := range []string{"message", "encoding", "base64", "compression", "connect"} {
		delete(query, name)
	}
	return query.Encode()
}

// RecordIdentity lets the interceptors inside next see the client certificate, which Connect
// does not expose, and the headers as they were sent. Put it outside authentication. Without it,
// a handler's last_good needs by or public in the rules, or a [Caller].
func RecordIdentity(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent := &identity{header: r.Header.Clone()}
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			sent.certificate = r.TLS.PeerCertificates[0].Raw
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), identityKey{}, sent)))
	})
}

type identityKey struct{}

type identity struct {
	header      http.Header
	certificate []byte
}

// getIdentity returns nil if the call may have credentials that an interceptor
// cannot read. A client's always may, in its http.Client.
func (c *call) getIdentity() *identity {
	if sent, isRecorded := c.ctx.Value(identityKey{}).(*identity); isRecorded && !c.request.Spec.IsClient {
		return sent
	}
	return nil
}
