package seawall

import (
	"context"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/engine"
	"github.com/seawall-go/seawall/internal/policy"
)

// Endpoint is where an adapter's calls enter a [Guard]. Programs use httpmw and grpcmw
// instead. docs/architecture.md shows how to write an adapter for another protocol.
type Endpoint struct{ endpoint engine.Endpoint }

// Inbound returns an endpoint for the calls that a server receives. If policyName is not
// empty, every call gets that policy, with no matching and no global inbound rules. It
// panics if the rules do not define that policy.
func (g *Guard) Inbound(policyName string) *Endpoint {
	return g.newEndpoint(policy.Inbound, policyName)
}

// Outbound is like [Guard.Inbound], for the calls that a client sends. Create one for
// each client: private cache entries belong to their endpoint.
func (g *Guard) Outbound(policyName string) *Endpoint {
	return g.newEndpoint(policy.Outbound, policyName)
}

func (g *Guard) newEndpoint(direction policy.Direction, policyName string) *Endpoint {
	endpoint, err := g.engine.NewEndpoint(direction, policyName)
	if err != nil {
		panic(err)
	}
	return &Endpoint{endpoint}
}

// Execute finds the policy of request, and makes the call through handler. It returns:
//
//   - the response and [adapter.Result.Err] of the last attempt, failed or not;
//   - or a decoded fallback and a nil error, with the marker in the summary;
//   - or the zero R and a [*Refusal], which is also in the summary;
//   - or the zero R and a nil error, if an [adapter.EarlyResponder] has responded.
//
// A panic in handler counts as a failure, and continues up the stack.
func (e *Endpoint) Execute[R any](ctx context.Context, request *adapter.Request, handler adapter.Handler[R]) (response R, summary adapter.Summary, err error) {
	err = e.endpoint.Execute(ctx, request, handler, &response, &summary)
	return
}
