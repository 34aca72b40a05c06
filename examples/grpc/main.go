// Command grpc runs a stock service and its client, both guarded, through four phases: healthy,
// traffic spike, outage and recovery. It prints each response and each Seawall event, then exits.
//
//	go run ./examples/grpc [-redis ADDRESS]
//
// Runs that use the same Redis server share their limits, so in a second run the scraper's quota
// is already exhausted.
package main

import (
	_ "embed"
	"flag"
	"io"
	"log"
	"log/slog"
	"net"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/examples/grpc/shop"
	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

//go:embed seawall.yaml
var rulesFile []byte

func main() {
	redisAddr := flag.String("redis", "", "the `address` of a Redis server, to share limits with other runs")
	flag.Parse()
	logging.Disable() // go-redis logs every failed dial, and the scenario prints an outage once
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	if err := run(os.Stdout, lis, *redisAddr); err != nil {
		log.Fatal(err)
	}
}

func run(w io.Writer, lis net.Listener, redisAddr string, dialOpts ...grpc.DialOption) error {
	out := log.New(w, "", 0)
	var store *redisstore.Store
	if redisAddr != "" {
		client := redis.NewClient(&redis.Options{Addr: redisAddr})
		defer client.Close()
		store = redisstore.New(client, redisstore.Prefix("grpc-shop"))
	}
	g, err := newGuard(store)
	if err != nil {
		return err
	}
	defer g.Close()
	g.Subscribe(func(e observe.Event) { out.Printf("    seawall: %s", e) })

	service := &stock{inventory: map[string]int32{"kettle": 12, "teapot": 4}}
	server := grpc.NewServer(grpcmw.ServerOptions(g)...)
	shop.RegisterStockServer(server, service)
	go func() { _ = server.Serve(lis) }() // if it fails, so do the calls below
	defer server.Stop()

	target := "passthrough:///" + lis.Addr().String()
	dialOpts = append(dialOpts, grpc.WithTransportCredentials(insecure.NewCredentials()))
	guarded, err := grpc.NewClient(target, append(grpcmw.DialOptions(g), dialOpts...)...)
	if err != nil {
		return err
	}
	defer guarded.Close()
	plain, err := grpc.NewClient(target, dialOpts...)
	if err != nil {
		return err
	}
	defer plain.Close()

	runScenario(out, service,
		app{"storefront", shop.NewStockClient(guarded), out},
		app{"scraper", shop.NewStockClient(plain), out})
	return nil
}

// newGuard returns a guard that shares its limit through store, unless store is nil.
func newGuard(store *redisstore.Store) (*seawall.Guard, error) {
	set, err := rules.Parse(rulesFile)
	if err != nil {
		return nil, err
	}
	// Check reports at startup a default body that does not decode as a shop.Level.
	if err := grpcmw.Check(set); err != nil {
		return nil, err
	}
	// run prints the events, so logging them would duplicate the output.
	opts := []seawall.Option{seawall.WithLogger(slog.New(slog.DiscardHandler))}
	if store != nil {
		set.Policies["shelf"].Limits[0].Fleet = true
		opts = append(opts, seawall.WithFleet(store))
	}
	return seawall.New(set, opts...)
}
