package seawall_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// A fake protocol: a client sends a message to a host, and gets a reply or an error.
type (
	message struct {
		Host, Topic  string
		Sender, Text string
		IsRead       bool
	}
	reply struct {
		Text     string
		Degraded string // a verdict.Mark, if this is not the real reply
	}
	sendFunc func(context.Context, message) (reply, error)
)

var errNoSuchTopic = errors.New("no such topic")

// guardSender is the adapter. It passes each message through g.
func guardSender(g *seawall.Guard, send sendFunc) sendFunc {
	endpoint := g.Outbound("")
	return func(ctx context.Context, msg message) (reply, error) {
		request := adapter.Request{Host: msg.Host, Path: "/" + msg.Topic, IsRead: msg.IsRead}
		response, _, err := endpoint.Execute[reply](ctx, &request, &messageHandler{send, msg})
		return response, err
	}
}

// messageHandler translates one call, and decides nothing.
type messageHandler struct {
	send sendFunc
	msg  message
}

func (h *messageHandler) Header(name string) []string {
	if name == "Sender" {
		return []string{h.msg.Sender}
	}
	return nil
}

func (h *messageHandler) LimitKey(rules.KeyKind, string) (string, bool) { return "", false }

func (h *messageHandler) SendRequest(ctx context.Context, attempt adapter.Attempt) (reply, adapter.Result) {
	response, err := h.send(ctx, h.msg)
	result := adapter.Result{Err: err, Mark: verdict.ParseMark(response.Degraded)}
	switch {
	case errors.Is(err, errNoSuchTopic): // a real response from a healthy host
		result.Invalidation = adapter.Gone
	case err != nil:
		result.Outcome = verdict.Failure
	case !h.msg.IsRead:
		result.Invalidation = adapter.Written
	default:
		if recorder := attempt.RecordResponse(result, adapter.ResponseHead{}); recorder != nil {
			recorder.AppendString(response.Text)
		}
	}
	return response, result
}

func (h *messageHandler) DecodeFallback(f adapter.Fallback) (reply, error) {
	return reply{Text: string(f.Body), Degraded: f.Mark.String()}, nil
}

func (h *messageHandler) DiscardResponse(reply) {}

// BuildCacheKey enables last-good responses.
func (h *messageHandler) BuildCacheKey(key *adapter.CacheKey) bool {
	key.HasCaller, key.Caller = true, h.msg.Sender
	key.Body = append(key.Body, h.msg.Text...)
	return true
}

// CanReplay enables retries.
func (h *messageHandler) CanReplay() bool { return true }

// An adapter for another protocol is a few methods of translation. The guard provides
// matching, rate limits, circuit breakers, retries, the cache and telemetry.
func ExampleEndpoint() {
	g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{
		"weather": {
			Outbound: []string{"weather.internal/"},
			Limits:   []rules.Limit{{Quota: rules.PerMinute(2), By: []rules.Key{"header:sender"}}},
			LastGood: &rules.LastGood{},
		},
	}}, seawall.WithFallback("weather", func(_ context.Context, req fallback.Request) (fallback.Answer, error) {
		return fallback.Answer{Body: fmt.Appendf(nil, "No forecast for %s.", req.Body)}, nil
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	var networkErr error
	send := guardSender(g, func(context.Context, message) (reply, error) { return reply{Text: "Rain."}, networkErr })
	printForecast := func(sender string) {
		msg := message{Host: "weather.internal:70", Topic: "forecast", Sender: sender, Text: "York", IsRead: true}
		response, err := send(context.Background(), msg)
		fmt.Printf("%s: %s [%s] %v\n", sender, response.Text, response.Degraded, err)
	}
	printForecast("ann")
	networkErr = errors.New("connection refused")
	printForecast("ann")
	printForecast("bo")
	printForecast("ann")
	// Output:
	// ann: Rain. [] <nil>
	// ann: Rain. [last-good; cause=failure] <nil>
	// bo: No forecast for York. [func; cause=failure] <nil>
	// ann: Rain. [last-good; cause=limit] <nil>
}
