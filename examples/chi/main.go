// Chi is a small shop that stays available during a traffic spike and during an outage of its
// catalogue service. Run it, and follow the printed instructions:
//
//	go run ./examples/chi
//
// shop.go shows how to use Seawall, and seawall.yaml contains the rules.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/admin"
	"github.com/seawall-go/seawall/redisstore"
)

const tokenVariable = "SEAWALL_ADMIN_TOKEN"

type config struct {
	addr, adminAddr string
	rules, redis    string
	token           string
	traffic, chaos  bool
}

func main() {
	cfg := config{token: cmp.Or(os.Getenv(tokenVariable), rand.Text())}
	flag.StringVar(&cfg.addr, "addr", "127.0.0.1:8080", "the shop's `address`")
	flag.StringVar(&cfg.adminAddr, "admin-addr", anyLoopbackPort, "the `address` of the admin page and /metrics; port 0 selects a free port")
	flag.StringVar(&cfg.rules, "rules", "", "the rules `file` to watch (default: a temporary copy of seawall.yaml)")
	flag.StringVar(&cfg.redis, "redis", "", "the `address` of a Redis server, to share limits, cache entries and overrides between replicas")
	flag.BoolVar(&cfg.traffic, "traffic", false, "send about 10 requests a second to the shop, so that the admin page has data")
	flag.BoolVar(&cfg.chaos, "chaos", false, "enable the chaos sections of the rules")
	flag.Parse()
	logging.Disable() // go-redis logs every failed dial, and Seawall logs an outage once

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := run(ctx, cfg, os.Stdout, slog.Default()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run serves until ctx is cancelled, then stops each component in reverse start order.
func run(ctx context.Context, cfg config, out io.Writer, log *slog.Logger) error {
	if cfg.rules == "" {
		path, remove, err := writeTemporaryRules(cfg.redis != "")
		if err != nil {
			return err
		}
		defer remove()
		cfg.rules = path
	}
	tel, err := newTelemetry(ctx, out)
	if err != nil {
		return err
	}
	defer tel.close(log)

	opts := []seawall.Option{seawall.WithTracerProvider(tel.traces), seawall.WithMeterProvider(tel.meters), seawall.WithLogger(log)}
	if cfg.chaos {
		opts = append(opts, seawall.WithChaos())
	}
	if cfg.redis != "" {
		client := redis.NewClient(&redis.Options{Addr: cfg.redis})
		defer client.Close()
		opts = append(opts, seawall.WithFleet(redisstore.New(client, redisstore.Prefix("chi-shop"))))
	}
	guard, err := seawall.Load(cfg.rules, opts...)
	if err != nil {
		return err
	}
	defer guard.Close()
	return serve(ctx, cfg, guard, tel, out)
}

// serve runs the catalogue, the admin page and the shop, each on its own port.
func serve(ctx context.Context, cfg config, guard *seawall.Guard, tel *telemetry, out io.Writer) error {
	servers := newServers(ctx)
	defer servers.stop()

	backend := new(catalogue)
	catalogueAddr, err := servers.start(anyLoopbackPort, backend.newRouter())
	if err != nil {
		return err
	}
	shop, err := newShop(guard, tel.client(newFixedAddressTransport(catalogueAddr)), backend.priceLevels())
	if err != nil {
		return err
	}
	shopAddr, err := servers.start(cfg.addr, tel.server(shop.newRouter()))
	if err != nil {
		return fmt.Errorf("%w; choose another address with -addr", err)
	}
	adminMux := http.NewServeMux()
	adminMux.Handle("GET /metrics", tel.metrics)
	adminMux.Handle("/", admin.Handler(guard, admin.Token(cfg.token)))
	adminAddr, err := servers.start(cfg.adminAddr, adminMux)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -admin-addr", err)
	}

	printGuide(out, cfg, shopAddr, catalogueAddr, adminAddr)
	if cfg.traffic {
		sendTraffic(servers.ctx, shopAddr)
	}
	return servers.wait()
}
