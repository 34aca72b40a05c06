package grpcmw_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// startCatalog guards a server and a client of it.
func startCatalog(g *seawall.Guard) (client pb.CatalogClient, stop func()) {
	lis := must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(grpcmw.ServerOptions(g)...)
	pb.RegisterCatalogServer(server, new(fakeCatalog))
	go func() { _ = server.Serve(lis) }()

	conn := must(grpc.NewClient("passthrough:///"+lis.Addr().String(),
		append(grpcmw.DialOptions(g), grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	return pb.NewCatalogClient(conn), func() { conn.Close(); server.Stop() }
}

func Example() {
	g := must(seawall.New(must(rules.Parse([]byte(`
policies:
  catalog:
    outbound: ["/seawall.test.Catalog/"]
    limits: [{quota: 1/h}]
    last_good: {shared: true}
`)))))
	defer g.Close()
	client, stop := startCatalog(g)
	defer stop()

	for _, sku := range []string{"kettle", "kettle", "teapot"} {
		var trailer metadata.MD
		item, err := client.Get(context.Background(), &pb.Query{Sku: sku}, grpc.Trailer(&trailer))
		switch mark, _ := grpcmw.Degraded(trailer); {
		case err != nil:
			fmt.Println(status.Code(err), errors.Is(err, seawall.ErrLimited))
		case mark.Degraded():
			fmt.Printf("%s (%s)\n", item.GetName(), mark)
		default:
			fmt.Println(item.GetName())
		}
	}
	// Output:
	// real kettle
	// real kettle (last-good; cause=limit)
	// ResourceExhausted true
}

func ExampleFallback() {
	estimate := grpcmw.Fallback(func(_ context.Context, q *pb.Query, cause verdict.Cause) (*pb.Item, error) {
		return &pb.Item{Name: fmt.Sprintf("estimate for %s, cause %s", q.GetSku(), cause)}, nil
	})
	g := must(seawall.New(must(rules.Parse([]byte(`
policies:
  catalog:
    inbound: ["/seawall.test.Catalog/Get"]
    limits: [{quota: 1/h}]
    degrade_on_limit: true
    fallback_timeout: 5s
`))), seawall.WithFallback("catalog", estimate)))
	defer g.Close()
	client, stop := startCatalog(g)
	defer stop()

	for range 2 {
		fmt.Println(must(client.Get(context.Background(), &pb.Query{Sku: "kettle"})).GetName())
	}
	// Output:
	// real kettle
	// estimate for kettle, cause limit
}
