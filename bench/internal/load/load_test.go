package load_test

import (
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall/bench/internal/child"
	"github.com/seawall-go/seawall/bench/internal/load"
)

func TestMain(m *testing.M) {
	if child.Role() != load.Role {
		os.Exit(m.Run())
	}
	if err := load.RunChildProcess(); err != nil {
		log.Fatal(err)
	}
}

func TestHungRequestDoesNotBlockOthers(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Echo", r.Header.Get("Caller"))
		_, _ = io.WriteString(w, "hello")
	}))
	defer server.Close()
	results, err := load.Run(t.Context(), load.Plan{
		Addr:     netip.MustParseAddrPort(server.Listener.Addr().String()),
		Requests: []load.Request{{Path: "/hang"}, {Path: "/", Header: http.Header{"Caller": {"7"}}}},
		Deadline: 2 * time.Second, CaptureHeader: "Echo", CaptureBodyBytes: 4,
	})
	if err != nil {
		t.Fatal(err)
	}
	if hung := results[0]; hung.Status != 0 || hung.Path != "/hang" {
		t.Errorf("hung request: %+v", hung)
	}
	if r := results[1]; !r.Served() || r.CapturedHeader != "7" || r.Body != "hell" {
		t.Errorf("other request: %+v", r)
	}
}

func TestRunRejectsNonLoopbackAddress(t *testing.T) {
	plan := load.Plan{Addr: netip.MustParseAddrPort("192.0.2.1:80"), Deadline: time.Second}
	if _, err := load.Run(t.Context(), plan); err == nil {
		t.Error("the plan was accepted")
	}
}

func TestPoissonIsDeterministicForSeed(t *testing.T) {
	draw := func() []time.Duration {
		return slices.Collect(load.Poisson(rand.New(rand.NewPCG(1, 2)), 1000, time.Second, 11*time.Second))
	}
	offsets := draw()
	if n := len(offsets); n < 9700 || n > 10300 || offsets[0] < time.Second || offsets[n-1] >= 11*time.Second {
		t.Errorf("%d offsets from %v to %v", n, offsets[0], offsets[n-1])
	}
	if !slices.Equal(offsets, draw()) {
		t.Error("a second draw differs")
	}
}

func TestGoodputCountsResponsesInsideWindow(t *testing.T) {
	results := []load.Result{
		{Status: 200, Latency: time.Second},
		{Status: 200, Latency: 3 * time.Second},
		{Status: 503, Latency: time.Millisecond},
	}
	if got := load.Goodput(results, 0, 2*time.Second); got != 0.5 {
		t.Errorf("goodput = %v", got)
	}
	if got := load.Quantile(results, 0.5); got != time.Second {
		t.Errorf("median = %v", got)
	}
}
