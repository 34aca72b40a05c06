package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

// Three replicas each make one call, under a shared quota of two.
func Example() {
	set, err := rules.Parse([]byte(`
fleet: {replicas: 3, timeout: 5s}
policies:
  mail:
    limits: [{quota: 2/h, fleet: true}]
`))
	if err != nil {
		log.Fatal(err)
	}
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	store := redisstore.New(client, redisstore.Prefix("shop"))

	for range 3 {
		g, err := seawall.New(set, seawall.WithFleet(store))
		if err != nil {
			log.Fatal(err)
		}
		result, err := seawall.Do(context.Background(), g, "mail", "", func(context.Context) (string, error) {
			return "sent", nil
		})
		if errors.Is(err, seawall.ErrLimited) {
			result = "limited"
		}
		fmt.Println(result)
		g.Close()
	}
	client.Close()
	server.Close()
	// Output:
	// sent
	// sent
	// limited
}
