package observe_test

import (
	"fmt"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func ExampleEvent_String() {
	fmt.Println(observe.Event{
		Kind: observe.Degrade, Policy: "product",
		Cause: verdict.CauseTimeout, Step: verdict.StepLastGood, Age: 12 * time.Second,
	})
	fmt.Println(observe.Event{Kind: observe.Trip, Policy: "stock", Subject: "GET /stock/{id}", Delay: time.Second})
	// Output:
	// degrade policy=product cause=timeout step=last-good age=12s
	// trip policy=stock subject="GET /stock/{id}" delay=1s
}
