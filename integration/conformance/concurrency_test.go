package conformance

import (
	"math/rand/v2"
	"time"

	"github.com/seawall-go/seawall/verdict"
)

var concurrency = []behaviour{
	{"a bulkhead admits max calls, queues in order and rejects the rest", all, func(f *fixture) {
		f.start(`concurrency: {max: 1, queue: 2, wait: 1m}`)
		second := call{backend: backend{latency: time.Second}}
		calls := []*exchange{f.startCall(second), f.startCall(second), f.startCall(second)}
		f.assertPermits(1, 2)
		f.doCall(call{}).assertRejected(verdict.CauseOverload).assertDuration(0)
		for i, x := range calls {
			x.wait().assertSuccess("fresh").assertDuration(time.Duration(i+1) * time.Second)
		}
	}},
	{"a queued call is rejected when wait elapses", all, func(f *fixture) {
		f.start(`concurrency: {max: 1, queue: 1, wait: 100ms}`)
		f.startCall(call{backend: hang})
		f.doCall(call{}).assertRejected(verdict.CauseOverload).assertDuration(100 * ms)
		f.assertPermits(1, 0)
	}},
	{"cancellation releases the queue position or the permit", all, func(f *fixture) {
		f.start(`concurrency: {max: 1, queue: 1, wait: 1m}`)
		permitHolder := f.startCall(call{backend: hang})
		f.startCall(call{}).cancelAndWait().assertAttempts(0)
		f.assertPermits(1, 0)
		next := f.startCall(call{})
		permitHolder.cancelAndWait()
		next.wait().assertSuccess("fresh").assertDuration(0)
	}},
	{"a call that ignores its timeout holds its permit until it returns", servers | function, func(f *fixture) {
		f.start(`concurrency: {max: 1}, timeout: 1s`)
		uncancellable := f.startCall(call{backend: backend{latency: 3 * time.Second, ignoresContext: true}})
		f.advanceTime(2 * time.Second)
		f.doCall(call{}).assertRejected(verdict.CauseOverload)
		f.advanceTime(time.Second)
		uncancellable.wait()
		f.doCall(call{}).assertSuccess("fresh")
	}},
	{"a reload preserves acquired permits, and a larger max admits queued calls", all, func(f *fixture) {
		f.start(`concurrency: {max: 1, queue: 1, wait: 1m}`)
		f.startCall(call{backend: hang})
		queued := f.startCall(call{backend: hang})
		f.apply(`concurrency: {max: 2}`)
		f.advanceTime(0)
		queued.assertAttempts(1)
		f.doCall(call{}).assertRejected(verdict.CauseOverload)
	}},
	{"an adaptive limit admits a burst to a healthy backend", all, func(f *fixture) {
		f.start(`concurrency: {adaptive: true}`)
		var calls []*exchange
		for range 100 {
			calls = append(calls, f.launchCall(call{backend: backend{latency: 20 * ms}}))
		}
		for _, x := range calls {
			x.wait().assertSuccess("fresh")
		}
	}},
	{"no permit leaks when cancellation, timeout, panic and release race", all, func(f *fixture) {
		f.extraSections = `edge: {concurrency: {max: 6, queue: 6, wait: 20ms}}`
		f.start(`concurrency: {max: 8, queue: 8, wait: 20ms}, timeout: 20ms, last_good: {}, ` + countingBreaker)
		random := rand.New(rand.NewPCG(1, 2))
		randomDuration := func() time.Duration { return time.Duration(random.IntN(4)) * 10 * ms } // few distinct values, so that events coincide
		for range 10 {
			var calls []*exchange
			for range 20 {
				x := f.launchCall(call{timeout: randomDuration(), backend: backend{latency: randomDuration(), ignoresContext: random.IntN(4) == 0, panics: random.IntN(4) == 0}})
				time.AfterFunc(2*randomDuration(), x.cancel)
				calls = append(calls, x)
			}
			f.advanceTime(time.Second)
			for _, x := range calls {
				x.wait()
			}
			f.assertPermits(0, 0)
		}
		f.doCall(call{}).assertSuccess("fresh")
	}},
}
