package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode"

	"github.com/seawall-go/seawall/internal/enum"
	"github.com/seawall-go/seawall/internal/redact"
	"github.com/seawall-go/seawall/verdict"
)

// Kind is what an [Event] reports.
type Kind uint8

// The kinds of event. Those up to Retry also create spans, named "seawall." followed by the kind.
const (
	Block     Kind = iota + 1 // a call was rejected
	Trip                      // a breaker opened
	Degrade                   // a fallback response was served, or a tier stepped down
	Recover                   // a breaker closed, or a tier stepped up
	Retry                     // a call is retried
	Switch                    // a feature flag changed state
	Reload                    // new rules took effect
	Reject                    // new rules were rejected, and the previous ones stay active
	FleetLost                 // the shared store became unreachable
	FleetBack                 // the shared store is reachable again
	Override                  // an operator's override was set or removed
)

const (
	lastTracedKind = Retry
	lastKind       = Override
)

var kindNames = [...]string{
	"", "block", "trip", "degrade", "recover", "retry",
	"switch", "reload", "reject", "fleet-lost", "fleet-back", "override",
}

func (k Kind) String() string {
	if int(k) >= len(kindNames) {
		return fmt.Sprintf("kind(%d)", uint8(k))
	}
	return kindNames[k]
}

// MarshalText returns the kind's name.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText parses a name that MarshalText returns.
func (k *Kind) UnmarshalText(text []byte) error { return enum.Unmarshal(k, kindNames[:], text) }

// Event is one action or state change of a Guard. Fields that do not apply are zero.
type Event struct {
	Kind   Kind          `json:"kind"`
	Time   time.Time     `json:"time"`
	Policy string        `json:"policy,omitempty"`
	Cause  verdict.Cause `json:"cause,omitempty"`
	Step   verdict.Step  `json:"step,omitempty"`
	// DryRun means that the rule is not enforced, so the call was not affected.
	DryRun bool `json:"dry_run,omitempty"`
	// Subject is the limit, the breaker's route and host, the feature or the tier.
	Subject string `json:"subject,omitempty"`
	// Detail describes the change or its reason.
	Detail string `json:"detail,omitempty"`
	// Delay is a block's Retry-After, a retry's backoff or a trip's open period.
	Delay time.Duration `json:"delay_ns,omitempty"`
	// Age is the age of the last-good cache entry.
	Age time.Duration `json:"age_ns,omitempty"`
	// Attempt is the number of the attempt that a retry starts.
	Attempt int `json:"attempt,omitempty"`
	// Err is the error that caused the event. In JSON it is the string "error". String,
	// Attrs and MarshalJSON redact the user info and query values of URLs in its message.
	Err error `json:"-"`
}

// isStateChange distinguishes the rare events that change state from those that every call can emit.
func (e *Event) isStateChange() bool {
	if e.Kind == Degrade {
		return e.Step == verdict.StepTier && e.Err == nil // with Err set, one load failed and the level is unchanged
	}
	return e.Kind != Block && e.Kind != Retry
}

// String returns the event as one line, without its time:
//
//	degrade policy=product cause=timeout step=last-good age=12s
func (e Event) String() string {
	var line strings.Builder
	line.WriteString(e.Kind.String())
	for _, attr := range e.Attrs() {
		v := attr.Value
		if v.Kind() == slog.KindDuration && v.Duration() >= time.Millisecond {
			v = slog.DurationValue(v.Duration().Round(time.Millisecond))
		}
		format := " %s=%s"
		if strings.ContainsFunc(v.String(), needsQuotes) {
			format = " %s=%q"
		}
		fmt.Fprintf(&line, format, attr.Key, v.String())
	}
	return line.String()
}

func needsQuotes(r rune) bool { return r == ' ' || r == '"' || r == '=' || !unicode.IsPrint(r) }

// MarshalJSON writes the fields that apply, and Err as text.
func (e Event) MarshalJSON() ([]byte, error) {
	type eventFields Event // without the methods of Event
	return json.Marshal(struct {
		eventFields
		Error string `json:"error,omitempty"`
	}{eventFields(e), e.errorMessage()})
}

// UnmarshalJSON reads what MarshalJSON writes. Only the message of Err is restored.
func (e *Event) UnmarshalJSON(data []byte) error {
	type eventFields Event // without the methods of Event
	decoded := struct {
		*eventFields
		Error string `json:"error"`
	}{eventFields: (*eventFields)(e)}
	err := json.Unmarshal(data, &decoded)
	if decoded.Error != "" {
		e.Err = errors.New(decoded.Error)
	}
	return err
}

func (e *Event) errorMessage() string {
	if e.Err == nil {
		return ""
	}
	return redact.Text(fmt.Sprint(e.Err)) // Sprint recovers if the Error method panics
}

// Attrs returns the fields that apply, other than Kind and Time, with the
// keys that logs, spans and [Event.String] use.
func (e Event) Attrs() []slog.Attr {
	attrs := make([]slog.Attr, 0, 6)
	appendString := func(key, s string) {
		if s != "" {
			attrs = append(attrs, slog.String(key, s))
		}
	}
	appendString("policy", e.Policy)
	appendString("cause", e.Cause.String())
	appendString("step", e.Step.String())
	if e.DryRun {
		attrs = append(attrs, slog.Bool("dry_run", true))
	}
	appendString("subject", e.Subject)
	appendString("detail", e.Detail)
	if e.Attempt > 0 {
		attrs = append(attrs, slog.Int("attempt", e.Attempt))
	}
	if e.Delay > 0 {
		attrs = append(attrs, slog.Duration("delay", e.Delay))
	}
	if e.Age > 0 {
		attrs = append(attrs, slog.Duration("age", e.Age))
	}
	appendString("error", e.errorMessage())
	return attrs
}
