package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/seawall-go/seawall/httpmw"
)

const (
	featureName = "feature"
	corePath    = "/product"
	extraPath   = "/comments"

	featureRules = `
features:
  comment: {off_when: [%s]}
policies:
  comments: {inbound: [/comments], feature: comment}
`
)

func newFeatureTest() loadTest {
	return loadTest{
		name:        featureName,
		description: "a feature that takes 40% of a saturated CPU is switched off by load",
		run:         runFeature,
		server:      newServerProcess(featureHandler),
	}
}

type featureConfig struct {
	OffWhen string
	// Hashes is one fifth of the work of one request to each route.
	Hashes int
}

func featureHandler(_ context.Context, c featureConfig) (http.Handler, error) {
	guard, err := newGuard(fmt.Sprintf(featureRules, c.OffWhen))
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle(corePath, workload{Hashes: 3 * c.Hashes}.handler())
	mux.Handle(extraPath, workload{Hashes: 2 * c.Hashes}.handler())
	return httpmw.Middleware(guard)(mux), nil
}

func runFeature(ctx context.Context, o options, r *report) error {
	hashes := calibrateHashCount(time.Millisecond)
	var core, extra []float64
	for _, offWhen := range []string{"", "{cpu: 80%, for: 1s}"} {
		rates, err := measureBothRoutes(ctx, o, featureConfig{offWhen, hashes})
		if err != nil {
			return err
		}
		subject := fmt.Sprintf("off_when: [%s]", offWhen)
		r.record(subject, "core route", rates[corePath], "/s")
		r.record(subject, "feature", rates[extraPath], "/s")
		// Other programs can keep the server from ever using 80% of its processor.
		r.record(subject, "work done, of one processor", (3*rates[corePath]+2*rates[extraPath])/10, "%")
		core, extra = append(core, rates[corePath]), append(extra, rates[extraPath])
	}
	if core[0] == 0 {
		return errors.New("the core route served nothing")
	}
	r.atMost("feature requests still served", extra[1], 0, "/s")
	r.atLeast("core route's throughput, up by", 100*(core[1]/core[0]-1), 30, "%")
	return nil
}

// measureBothRoutes saturates a new server on one processor. It starts measuring after the feature flag
// has had time to change, and measures for long enough to detect flapping.
func measureBothRoutes(ctx context.Context, o options, c featureConfig) (map[string]float64, error) {
	const clients = 8
	server, addr, err := startServer(ctx, featureName, c, "GOMAXPROCS=1")
	if err != nil {
		return nil, err
	}
	defer server.Stop()
	if _, err := saturate(ctx, addr, clients, 3*time.Second, corePath, extraPath); err != nil {
		return nil, err
	}
	return saturate(ctx, addr, clients, o.scaled(6*time.Second), corePath, extraPath)
}
