package seawall_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/rules"
)

// When the database fails, the caller receives the last value that it returned.
func ExampleDo() {
	g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{
		"prices": {ReadOnly: true, Breaker: &rules.Breaker{}, LastGood: &rules.LastGood{}},
	}})
	if err != nil {
		panic(err)
	}
	defer g.Close()

	healthy := func(context.Context) (int, error) { return 25, nil }
	unhealthy := func(context.Context) (int, error) { return 0, errors.New("connection refused") }

	var info seawall.Info
	fmt.Println(seawall.Do(context.Background(), g, "prices", "kettle", healthy))
	fmt.Println(seawall.Do(context.Background(), g, "prices", "kettle", unhealthy, seawall.Report(&info)))
	fmt.Println(info.Mark)
	// Output:
	// 25 <nil>
	// 25 <nil>
	// last-good; cause=failure
}

func ExampleRefusal() {
	g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{
		"mail": {Limits: []rules.Limit{{Quota: rules.PerMinute(1), By: []rules.Key{"key"}}}},
	}})
	if err != nil {
		panic(err)
	}
	defer g.Close()

	send := func(context.Context) (string, error) { return "sent", nil }
	for range 2 {
		receipt, err := seawall.Do(context.Background(), g, "mail", "ada@example.com", send)
		if rejection, ok := errors.AsType[*seawall.Refusal](err); ok {
			fmt.Println(rejection.Policy, rejection.Cause, rejection.RetryAfter.Round(time.Minute))
		} else {
			fmt.Println(receipt)
		}
	}
	// Output:
	// sent
	// mail limit 1m0s
}

func ExampleGuard_Apply() {
	g, err := seawall.New(rules.Set{Features: map[string]rules.Feature{"comment": {}}})
	if err != nil {
		panic(err)
	}
	defer g.Close()
	fmt.Println(g.Feature(context.Background(), "comment"))

	set, err := rules.Parse([]byte("features: {comment: {enabled: false}}"))
	if err != nil {
		panic(err)
	}
	if err := g.Apply(set); err != nil {
		panic(err)
	}
	fmt.Println(g.Feature(context.Background(), "comment"))
	// Output:
	// on
	// off
}
