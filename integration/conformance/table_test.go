package conformance

import (
	"testing"
	"testing/synctest"
)

// drivers lists the adapters under test. Add the driver of a new adapter here.
var drivers = []driver{
	middlewareDriver,
	ginDriver,
	echoDriver,
	chiDriver,
	transportDriver,
	grpcServerDriver,
	grpcClientDriver,
	connectHandlerDriver,
	connectClientDriver,
	functionDriver,
}

// adapters is a bit set of adapter types. Several drivers may have the same type.
type adapters uint8

const (
	middleware adapters = 1 << iota
	transport
	grpcServer
	grpcClient
	function

	servers   = middleware | grpcServer
	clients   = transport | grpcClient
	overHTTP  = middleware | transport
	overGRPC  = grpcServer | grpcClient
	networked = servers | clients
	outbound  = clients | function
	all       = networked | function
)

// behaviour is one row of the table.
type behaviour struct {
	name      string
	appliesTo adapters
	check     func(f *fixture)
}

// driver translates a call for one adapter, and the adapter's result into a response.
type driver struct {
	name string
	// behavesLike is the adapter type. It selects the behaviours that the driver runs, and
	// the results that they expect. A driver for another HTTP router sets middleware.
	behavesLike adapters
	// binding is the policy key, with its value, that matches the driver's calls.
	binding string
	// itemKey is the limit key whose value is call.item. target is the preset key of the zero call.
	itemKey, target string
	// connect installs the adapter on f.guard, and returns the function that sends a call.
	connect func(f *fixture) func(*exchange)
}

func TestConformance(t *testing.T) {
	for subject, rows := range map[string][]behaviour{
		"outcomes": outcomes, "causes": causes, "fallback-chain": fallbackChain, "cache": cache,
		"caller-identity": callerIdentity, "limits": limits, "keys": keys, "global-rules": globalRules,
		"concurrency": concurrency, "breakers": breakers, "probes": probes, "retries": retries,
		"streams": streams, "dry-run-and-chaos": dryRunAndChaos, "telemetry": telemetry, "privacy": privacy,
	} {
		t.Run(subject, func(t *testing.T) {
			t.Parallel()
			for _, row := range rows {
				t.Run(row.name, func(t *testing.T) { row.runWithDrivers(t) })
			}
		})
	}
}

func (b behaviour) runWithDrivers(t *testing.T) {
	for _, d := range drivers {
		if b.appliesTo&d.behavesLike != 0 {
			t.Run(d.name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { b.check(&fixture{T: t, driver: d}) })
			})
		}
	}
}
