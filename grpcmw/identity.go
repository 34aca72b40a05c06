package grpcmw

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clientip"
)

// identifyCaller sets the fields of key that identify the caller. It copies the
// metadata only if no Caller function names the caller, key.NeedsHeader is set, or a reply has had vary metadata.
func (c *call) identifyCaller(key *adapter.CacheKey) {
	if c.target != nil { // no interceptor can read a connection's dial credentials
		key.IsIdentityUnknown, key.ConnectionID = true, c.target.id
	} else {
		identifyPeer(c.ctx, key)
	}
	if c.getCaller != nil {
		key.HasCaller, key.Caller = true, c.getCaller(c.ctx)
	}
	if c.omitsMetadata = key.Caller != "" && !key.NeedsHeader && !c.hasSeenVary.Load(); c.omitsMetadata {
		return
	}
	var md metadata.MD
	if c.target != nil {
		md, _ = metadata.FromOutgoingContext(c.ctx)
	} else {
		var isComplete bool
		md, isComplete = mergeIdentityMetadata(c.ctx)
		key.IsIdentityUnknown = key.IsIdentityUnknown || !isComplete
	}
	key.Header = key.Header.AppendMap(md)
}

// identifyPeer sets key.Certificate, or key.IsIdentityUnknown if the connection
// has credentials of a kind that it cannot read, such as ALTS.
func identifyPeer(ctx context.Context, key *adapter.CacheKey) {
	p, _ := peer.FromContext(ctx)
	if p == nil || p.AuthInfo == nil {
		return
	}
	if info, isTLS := p.AuthInfo.(credentials.TLSInfo); !isTLS {
		authType := p.AuthInfo.AuthType()
		key.IsIdentityUnknown = authType != "insecure" && authType != "local"
	} else if certificates := info.State.PeerCertificates; len(certificates) > 0 {
		key.Certificate = certificates[0].Raw
	}
}

// mergeIdentityMetadata returns a server's metadata, plus the values that an outer interceptor
// has removed. Authentication often removes or replaces a token, and callers would then share
// a cache key. isComplete is false if the metadata as it was sent cannot be read.
func mergeIdentityMetadata(ctx context.Context) (md metadata.MD, isComplete bool) {
	md, _ = metadata.FromIncomingContext(ctx)
	stream, hasContext := unwrapStream(grpc.ServerTransportStreamFromContext(ctx)).(interface{ Context() context.Context })
	// A context that holds a stream is an interceptor's, which may run after authentication.
	if !hasContext || grpc.ServerTransportStreamFromContext(stream.Context()) != nil {
		return md, false
	}
	sent, _ := metadata.FromIncomingContext(stream.Context())
	if md == nil {
		return sent, true
	}
	for name, values := range sent {
		if !slices.Equal(md[name], values) {
			md.Append(name, values...)
		}
	}
	return md, true
}

// getPeerAddress returns the zero Addr for a peer that has no IP address.
func getPeerAddress(ctx context.Context) netip.Addr {
	p, _ := peer.FromContext(ctx)
	if p == nil {
		return netip.Addr{}
	}
	switch addr := p.Addr.(type) {
	case *net.TCPAddr:
		ip, _ := netip.AddrFromSlice(addr.IP)
		return ip.Unmap()
	case nil, *net.UnixAddr: // a client may give its socket any name
		return netip.Addr{}
	default:
		return clientip.Parse(addr.String())
	}
}

// target identifies a client connection. It is immutable.
type target struct {
	conn weak.Pointer[grpc.ClientConn]
	id   uint64 // never reused, unlike the connection's address
	host string // with its port
}

var (
	// targets maps target.conn to *target, until the connection is garbage collected.
	// All interceptors share it, so that a connection has one id.
	targets      sync.Map
	lastTargetID atomic.Uint64
	// unknownTarget is the target of an interceptor that is called without a connection.
	unknownTarget target
)

// setTarget skips the lookup if a pooled call last had the same connection.
func (c *call) setTarget(cc *grpc.ClientConn) {
	if cc == nil {
		c.target = &unknownTarget
	} else if c.target == nil || c.target.conn.Value() != cc {
		conn := weak.Make(cc)
		stored, isStored := targets.Load(conn)
		if !isStored {
			stored, _ = targets.LoadOrStore(conn, &target{conn, lastTargetID.Add(1), parseHost(cc.CanonicalTarget())})
			runtime.AddCleanup(cc, targets.Delete, any(conn))
		}
		c.target = stored.(*target)
	}
}

// parseHost returns the host and port in scheme://resolver/endpoint, with gRPC's defaults.
// It returns a target without a host, such as a Unix socket, unchanged, so that it
// shares no circuit breaker or cache entry with another.
func parseHost(canonicalTarget string) string {
	scheme, rest, _ := strings.Cut(canonicalTarget, "://")
	_, endpoint, _ := strings.Cut(rest, "/")
	if endpoint == "" || strings.Contains(endpoint, "/") || strings.HasPrefix(scheme, "unix") {
		return canonicalTarget
	}
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil {
		host = strings.Trim(endpoint, "[]")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), cmp.Or(port, "443"))
}
