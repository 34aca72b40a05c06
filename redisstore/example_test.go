package redisstore_test

import (
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/redisstore"
)

// Replicas that use the same Redis and prefix share each limit that has fleet: true.
func Example() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	g, err := seawall.Load("seawall.yaml", seawall.WithFleet(redisstore.New(client, redisstore.Prefix("shop"))))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	defer g.Close()
}
