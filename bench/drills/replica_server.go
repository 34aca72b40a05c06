package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/redisstore"
)

const (
	replicas    = 3
	sharedLimit = 600
	limitPeriod = 2 * time.Second
	// The default burst, a whole period's worth, would itself allow twice the
	// limit in a window.
	sharedBurst = 48

	// arrivalHeader is when a replica got the request, in Unix nanoseconds.
	arrivalHeader = "Arrived"
)

// The routes, by algorithm.
const (
	windowPath  = "/window"
	slidingPath = "/sliding"
	ratePath    = "/rate"
)

const replicaRules = `
fleet: {replicas: %d}
policies:
  window: {inbound: [/window], limits: [{quota: %[2]s, fleet: true}]}
  sliding: {inbound: [/sliding], limits: [{quota: %[2]s, sliding: true, fleet: true}]}
  rate: {inbound: [/rate], limits: [{rate: %[2]s, burst: %d, fleet: true}]}
`

func replicaHandler(ctx context.Context, redisAddr string) (http.Handler, error) {
	logging.Disable() // go-redis would log each dial of the dead server
	client := redis.NewClient(&redis.Options{Addr: redisAddr})
	if err := client.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	limit := fmt.Sprintf("%d/%s", sharedLimit, limitPeriod)
	guard, err := newGuard(fmt.Sprintf(replicaRules, replicas, limit, sharedBurst), seawall.WithFleet(redisstore.New(client)))
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	limited := httpmw.Middleware(guard)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(arrivalHeader, strconv.FormatInt(time.Now().UnixNano(), 10))
		limited.ServeHTTP(w, r)
	}), nil
}
