package verdict_test

import (
	"fmt"
	"net/http"

	"github.com/seawall-go/seawall/verdict"
)

// A client needs no guard of its own to tell a degraded response from a real one.
func ExampleParseMark() {
	header := http.Header{"Seawall-Degraded": {"last-good; cause=timeout"}}

	if mark := verdict.ParseMark(header.Get(verdict.Header)); mark.Degraded() {
		fmt.Println(mark.Step, "because of a", mark.Cause)
	}
	// Output: last-good because of a timeout
}
