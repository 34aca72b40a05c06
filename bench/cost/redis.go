package main

import (
	"context"
	"net/http"

	"github.com/redis/go-redis/v9"
	"github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/bench/internal/redisproc"
	"github.com/seawall-go/seawall/redisstore"
)

// buildRedisHandlers returns each library's middleware with a per-IP limit in a real Redis server.
func buildRedisHandlers(s *fixture, w workload) []implementation {
	server, err := redisproc.Start(context.Background())
	if err != nil {
		panic(unavailableError{err})
	}
	s.cleanup(server.Stop)
	connect := func() *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: server.Addr})
		s.cleanup(func() { _ = client.Close() })
		return client
	}
	peer := limiter.New(must(ululeredis.NewStore(connect())), limiter.Rate{Period: period, Limit: int64(w.getLimitCount())})
	return []implementation{
		newHandlerImplementation("seawall", w, s.middleware(w, seawall.WithFleet(redisstore.New(connect())))),
		newHandlerImplementation("ulule's store", w, func(next http.Handler) http.Handler { return stdlib.NewMiddleware(peer).Handler(next) }),
	}
}
