// Package fallback provides the response of a call that has no real one.
//
// Programs give it a [Func], presets ([Answer]) and data tiers ([Level]), and read feature
// flags ([State]). A Guard uses the rest: the [Chain] of each policy's fallbacks, and
// the [Cache] of last-good responses, which is the chain's first step.
package fallback

import (
	"context"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/enum"
	"github.com/seawall-go/seawall/verdict"
)

// Field is one value of an HTTP header or of a gRPC metadata entry. It has a Name and a Value.
type Field = adapter.Field

// Fields is a list of fields, with a Get method. A name with several values is repeated.
type Fields = adapter.Fields

// Answer is a response that replaces the real one.
type Answer struct {
	// Status is the HTTP status. Zero means 200.
	Status int
	// ContentType is the HTTP content type. If neither it nor Header has one, it is detected from Body.
	ContentType string
	// Header and Trailer are HTTP fields or gRPC metadata.
	Header, Trailer Fields
	// Body is the HTTP body. For gRPC and seawall.Do it is the response as JSON.
	Body []byte
}

// Request describes the call that a [Func] responds to. It is a copy, made before
// the call was sent, which the function may retain.
type Request struct {
	Policy string
	// Cause is why there is no real response.
	Cause verdict.Cause
	// Method, Host, Path and Query are the request line. A gRPC method, and the key
	// of seawall.Do, are in Path.
	Method, Host, Path, Query string
	// PathValues holds the wildcards of the pattern that matched.
	PathValues map[string]string
	// Header is the request's headers or metadata.
	Header Fields
	// Body is the gRPC request message in wire format, or the HTTP body under read_only.
	Body []byte
}

// Func computes a response when there is no real one. If it returns an error, panics or
// exceeds the policy's fallback_timeout, the next step of the fallback chain is tried.
// Guarded calls made with ctx are rejected, so that a fallback cannot spread an outage.
type Func func(ctx context.Context, req Request) (Answer, error)

// Level is one source of a tiered value, such as yesterday's prices or a fixed
// baseline. Levels are passed to seawall.NewTiers, best first.
type Level[T any] struct {
	// Name identifies the level in events and on the admin page.
	Name string
	// Ready returns nil if the level can be loaded from. It is called in the
	// background, never for a request. Nil means always ready.
	Ready func(ctx context.Context) error
	// Load returns the level's value for a key.
	Load func(ctx context.Context, key string) (T, error)
}

// State is the state of a feature flag.
type State uint8

// The states, from best to worst.
const (
	On       State = iota // the feature works in full
	Degraded              // the feature should run its cheap version
	Off                   // the feature should not run
)

var stateNames = []string{"on", "degraded", "off"}

func (s State) String() string { return enum.Format(s, stateNames) }

// MarshalText returns the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses the name that MarshalText returns.
func (s *State) UnmarshalText(text []byte) error { return enum.Unmarshal(s, stateNames, text) }
