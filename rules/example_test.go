package rules_test

import (
	"fmt"
	"log"
	"time"

	"github.com/seawall-go/seawall/rules"
)

func ExampleParse() {
	set, err := rules.Parse([]byte(`
policies:
  search:
    inbound: GET /search
    limits: {quota: 600 per minute, by: ip}
`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(set.Policies["search"].Limits[0].Quota)
	// Output: 600/m
}

func ExampleParse_problems() {
	_, err := rules.Parse([]byte(`policies:
  bank:
    timeout: 2
    breaker: {errors: 50}
    retyr: {}
`))
	fmt.Println(err)
	// Output:
	// rules: 3 problems
	//   line 3: policies.bank.timeout: "2" has no unit: write 2ms, 2s or 2m
	//   line 4: policies.bank.breaker.errors: "50" has no percent sign: write 50%
	//   line 5: policies.bank.retyr: unknown key: did you mean "retry"?
}

func ExampleSet_Resolve() {
	set := rules.Set{Policies: map[string]rules.Policy{
		"search": {
			Inbound: []string{"GET /search"},
			Limits:  []rules.Limit{{Quota: rules.PerMinute(600), By: []rules.Key{"ip"}}},
			Breaker: &rules.Breaker{Errors: 30},
			Enforce: new(rules.Percent(10)),
		},
	}}
	resolved, err := set.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	b := resolved.Policies["search"].Breaker
	fmt.Println(b.Errors, "of", b.Window, "calls opens it for", b.OpenFor)
	// Output: 30% of 100 calls opens it for 1s
}

func ExampleSet_YAML() {
	set := rules.Set{Policies: map[string]rules.Policy{
		"database": {Timeout: time.Minute, Breaker: &rules.Breaker{}},
	}}
	fmt.Printf("%s", set.YAML())
	// Output:
	// policies:
	//   database:
	//     breaker: {}
	//     timeout: 1m
}
