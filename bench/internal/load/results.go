package load

import (
	"math"
	"net/http"
	"slices"
	"time"
)

// Served reports whether the request got a 200 within the deadline.
func (r Result) Served() bool { return r.Status == http.StatusOK }

// Filter returns the results for which predicate is true.
func Filter(results []Result, predicate func(Result) bool) []Result {
	return slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return !predicate(r) })
}

// Fraction returns the fraction of results for which predicate is true, or 0 if results is empty.
func Fraction(results []Result, predicate func(Result) bool) float64 {
	return float64(len(Filter(results, predicate))) / float64(max(1, len(results)))
}

// Goodput returns the requests served per second between from and to. It uses the response time,
// so a backlog that is processed after to does not count.
func Goodput(results []Result, from, to time.Duration) float64 {
	served := Filter(results, func(r Result) bool {
		completedAt := r.At + r.Latency
		return r.Served() && from <= completedAt && completedAt < to
	})
	return float64(len(served)) / (to - from).Seconds()
}

// Quantile returns the q-quantile of the latencies, or 0 if results is empty.
func Quantile(results []Result, q float64) time.Duration {
	if len(results) == 0 {
		return 0
	}
	latencies := make([]time.Duration, len(results))
	for i, r := range results {
		latencies[i] = r.Latency
	}
	slices.Sort(latencies)
	return latencies[max(0, int(math.Ceil(q*float64(len(latencies))))-1)]
}
