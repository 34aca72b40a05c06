package observe_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

var errWithCredentials = &url.Error{Op: "Get", URL: "https://SECRET@example.com/items?api_key=SECRET", Err: io.EOF}

func assertRedacted(t *testing.T, name, text string, expectedCount int) {
	t.Helper()
	count := strings.Count(text, "https://REDACTED@example.com/items?api_key=REDACTED")
	if strings.Contains(text, "SECRET") || count != expectedCount {
		t.Errorf("%s has %d redacted URLs, expected %d and no secret: %s", name, count, expectedCount, text)
	}
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (fn roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return fn(r) }

// waitForEvent polls until g's snapshot has an event of kind, and returns that snapshot.
func waitForEvent(t *testing.T, g *seawall.Guard, kind observe.Kind) observe.Snapshot {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		for _, e := range g.Snapshot().Events {
			if e.Kind == kind {
				return g.Snapshot()
			}
		}
	}
	t.Fatalf("timed out waiting for a %s event", kind)
	return observe.Snapshot{}
}

func TestTransportErrorIsRedactedInSpan(t *testing.T) {
	set, err := rules.Parse([]byte(`policies: {items: {outbound: "GET example.com/items", default: {body: "[]"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	spans := tracetest.NewSpanRecorder()
	g, err := seawall.New(set, seawall.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	transport := httpmw.Transport(g, roundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, errWithCredentials }))
	resp, err := (&http.Client{Transport: transport}).Get(errWithCredentials.URL)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	assertRedacted(t, "the span", fmt.Sprint(spans.Ended()[0].Attributes()), 1)
}

func TestReloadErrorIsRedactedInLogAndSnapshot(t *testing.T) {
	var isLoaded atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if isLoaded.Swap(true) { // the client's error quotes a Location that it cannot parse
			w.Header().Set("Location", errWithCredentials.URL+"#%zz")
			w.WriteHeader(http.StatusFound)
		}
		fmt.Fprint(w, "policies: {items: {}}")
	}))
	defer server.Close()
	var log bytes.Buffer
	g, err := seawall.Poll(seawall.Remote{URL: server.URL, Every: time.Second}, seawall.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	snapshot := waitForEvent(t, g, observe.Reject)
	g.Close() // waits for the goroutine that writes to log
	assertRedacted(t, "the snapshot", snapshot.Rules.Error, 2)
	assertRedacted(t, "the log", log.String(), 2)
}

func TestRedisErrorIsRedactedInLogAndSnapshot(t *testing.T) {
	client := redis.NewClient(&redis.Options{
		MaxRetries: -1, DialerRetries: 1,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errWithCredentials },
	})
	defer client.Close()
	var log bytes.Buffer
	g, err := seawall.New(rules.Set{Fleet: rules.Fleet{Timeout: time.Second}},
		seawall.WithFleet(redisstore.New(client)), seawall.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	snapshot := waitForEvent(t, g, observe.FleetLost)
	g.Close() // waits for the goroutine that writes to log
	assertRedacted(t, "the snapshot", snapshot.Fleet.Error, 1)
	assertRedacted(t, "the log", log.String(), 1)
}
