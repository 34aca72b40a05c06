package observe_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

var errWithCredentials = &url.Error{Op: "Get", URL: "https://SECRET@example.com/items?api_key=SECRET", Err: io.EOF}

func assertRedacted(t *testing.T, name, text string, expectedCount int) {
	t.Helper()
	count := strings.Count(text, "https://REDACTED@example.com/items?api_key=REDACTED")
	if strings.Contains(text, "SECRET") || count != expectedCount {
		t.Errorf("%s has %d redacted URLs, expected %d and no secret: %s", name, count, expectedCount, text)
	}
}

func TestEventsAreRedactedInEveryOutput(t *testing.T) {
	for name, e := range map[string]observe.Event{
		"Err":    {Kind: observe.Trip, Err: errWithCredentials},
		"Detail": {Kind: observe.Degrade, Step: verdict.StepTier, Detail: "not ready: " + errWithCredentials.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var received observe.Event
			f.Subscribe(func(e observe.Event) { received = e })
			ctx, request := f.traces.Tracer("test").Start(t.Context(), "request")
			f.emitEvents(ctx, e, 1)
			request.End()
			f.Close()

			encoded, err := json.Marshal(received)
			if err != nil {
				t.Fatal(err)
			}
			stored := f.readSnapshot().Events[0]
			assertRedacted(t, "the span", fmt.Sprint(f.spans.Ended()[0].Attributes()), 1)
			assertRedacted(t, "the span event", fmt.Sprint(f.spans.Ended()[1].Events()[0].Attributes), 1)
			assertRedacted(t, "the log", f.log.String(), 1)
			assertRedacted(t, "Event.String", received.String(), 1)
			assertRedacted(t, "the event's JSON", string(encoded), 1)
			assertRedacted(t, "the snapshot's event", fmt.Sprint(stored.Detail, stored.Err), 1)
			if !errors.Is(stored.Err, e.Err) || !errors.Is(received.Err, e.Err) {
				t.Errorf("errors %v and %v do not match %v", stored.Err, received.Err, e.Err)
			}
		})
	}
}

func TestSnapshotErrorsAreRedacted(t *testing.T) {
	message := errWithCredentials.Error()
	snapshot := observe.Snapshot{
		Rules: observe.Rules{Error: message},
		Fleet: observe.Fleet{Error: message},
		Tiers: []observe.Tier{{Levels: []observe.TierLevel{{Error: message}}}},
	}
	newFixture(t).FillSnapshot(&snapshot)
	assertRedacted(t, "the snapshot", fmt.Sprint(snapshot), 3)
}

func TestWarningsAreRedacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		message := errWithCredentials.Error()
		f.WarnOnce("key", message, slog.String("text", message), slog.Any("error", errWithCredentials))
		f.Subscribe(func(observe.Event) { panic(errWithCredentials) })
		f.emitEvents(t.Context(), block, 1)
		synctest.Wait()
		assertRedacted(t, "the log", f.log.String(), 4)
	})
}
