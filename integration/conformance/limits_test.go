package conformance

import (
	"time"

	"github.com/seawall-go/seawall/verdict"
)

var limits = []behaviour{
	{"a quota admits its limit in each window", all, func(f *fixture) {
		f.start(`limits: {quota: 5/m}`)
		assertEqual(f, "admitted", f.countAdmitted(8, call{}), 5)
		f.advanceTime(59 * time.Second)
		f.doCall(call{}).assertRejected(verdict.CauseLimit)
		f.advanceTime(time.Second + ms)
		assertEqual(f, "admitted in the next window", f.countAdmitted(8, call{}), 5)
	}},
	{"a sliding quota applies across a window boundary", all, func(f *fixture) {
		f.start(`limits: {quota: 5/m, sliding: true}`)
		f.doCall(call{})
		f.advanceTime(59 * time.Second)
		assertEqual(f, "admitted before the boundary", f.countAdmitted(8, call{}), 4)
		f.advanceTime(2 * time.Second)
		assertEqual(f, "admitted after it", f.countAdmitted(8, call{}), 1)
	}},
	{"a rate admits its burst, then refills", all, func(f *fixture) {
		f.start(`limits: {rate: 10/s, burst: 3}`)
		assertEqual(f, "burst", f.countAdmitted(8, call{}), 3)
		f.advanceTime(210 * ms)
		assertEqual(f, "refill", f.countAdmitted(8, call{}), 2)
		f.advanceTime(time.Minute)
		assertEqual(f, "burst after an idle period", f.countAdmitted(8, call{}), 3)
	}},
	{"burst defaults to the count of one period", all, func(f *fixture) {
		f.start(`limits: {rate: 6/m}`)
		assertEqual(f, "burst", f.countAdmitted(9, call{}), 6)
	}},
	{"a leaky bucket spaces calls evenly and bounds its queue", all, func(f *fixture) {
		f.start(`limits: {rate: 10/s, burst: 1, wait: 250ms}`)
		queued := []*exchange{f.startCall(call{}), f.startCall(call{}), f.startCall(call{})}
		f.doCall(call{}).assertRejected(verdict.CauseLimit).assertDuration(0)
		for i, x := range queued {
			assertEqual(f, "arrival", x.wait().assertSuccess("fresh").getAttemptTimes()[0].Round(ms), time.Duration(i)*100*ms)
		}
	}},
	{"a call does not queue past its deadline", all, func(f *fixture) {
		f.start(`limits: {rate: 1/s, burst: 1, wait: 5s}`)
		f.doCall(call{})
		f.doCall(call{timeout: 500 * ms}).assertRejected(verdict.CauseLimit).assertDuration(0)
	}},
	{"cancelling a queued call cancels its reservation", all, func(f *fixture) {
		f.start(`limits: {rate: 1/s, burst: 1, wait: 5s}`)
		f.doCall(call{})
		f.startCall(call{}).cancelAndWait().assertAttempts(0)
		assertEqual(f, "wait", f.doCall(call{}).assertSuccess("fresh").duration.Round(ms), time.Second)
	}},
	{"queue time does not count towards the timeout", all, func(f *fixture) {
		f.start(`limits: {rate: 1/s, burst: 1, wait: 5s}, timeout: 500ms, breaker: {slow_after: 450ms}`)
		f.doCall(call{})
		f.doCall(call{backend: backend{latency: 400 * ms}}).assertSuccess("fresh")
		assertEqual(f, "slow calls", f.getBreakerSnapshot().Slow, 0)
	}},
	{"warmup starts at a third of the rate, at startup and after a long idle period", all, func(f *fixture) {
		f.start(`limits: {rate: 12/s, warmup: 5s}`)
		assertEqual(f, "cold", f.countAdmitted(13, call{}), 4)
		for range 6 {
			f.advanceTime(time.Second)
			f.repeatCall(13, call{})
		}
		f.advanceTime(time.Second + ms)
		assertEqual(f, "warm", f.countAdmitted(13, call{}), 12)
		f.advanceTime(10 * time.Minute)
		assertEqual(f, "cold again", f.countAdmitted(13, call{}), 4)
	}},
	{"a retry after exactly the retry delay is admitted", all, func(f *fixture) {
		f.start(``)
		for _, limit := range []string{
			`{quota: 2/m}`, `{quota: 3/1500ms}`, `{quota: 2/m, sliding: true}`, `{rate: 3/7s}`, `{rate: 7/s, burst: 1}`,
			`{rate: 3/7s, warmup: 1m}`, `[{rate: 1/s}, {quota: 2/m}]`, `[{quota: 2/s, by: $ITEM}, {quota: 2/h}]`,
		} {
			f.apply(`limits: ` + limit)
			for range 3 {
				f.advanceTime(37 * ms)
				x := f.doCall(call{})
				for x.countAttempts() > 0 {
					x = f.doCall(call{})
				}
				f.advanceTime(x.assertRejected(verdict.CauseLimit).retryDelay)
				next := f.doCall(call{})
				next.assert(next.countAttempts() == 1, "admission under %s after %v", limit, x.retryDelay)
			}
		}
	}},
	{"a call that a keyed limit rejects consumes no shared quota", all, func(f *fixture) {
		f.start(`limits: [{quota: 10/h}, {quota: 9/h, by: route}, {quota: 3/h, by: "key:plan"}]`)
		assertEqual(f, "admitted during the traffic spike", f.countAdmitted(200, call{plan: "spike"}), 3)
		assertEqual(f, "others", f.countAdmitted(3, call{plan: "a"})+f.countAdmitted(3, call{plan: "b"}), 6)
		f.doCall(call{plan: "c"}).assertRejected(verdict.CauseLimit)
	}},
	{"a reload preserves counters and applies a changed quota", all, func(f *fixture) {
		f.start(``)
		for _, algorithm := range []string{`quota: `, `sliding: true, quota: `} {
			f.apply(`limits: {` + algorithm + `3/h}`)
			assertEqual(f, "admitted", f.countAdmitted(3, call{}), 3)
			f.apply(`limits: {` + algorithm + `3/h}`)
			f.apply(`limits: {` + algorithm + `3/h}, timeout: 1s`)
			f.doCall(call{}).assertRejected(verdict.CauseLimit)
			f.apply(`limits: {` + algorithm + `8/h}`)
			assertBetween(f, "admitted under the larger quota", f.countAdmitted(8, call{}), 4, 5)
		}
	}},
	{"a reload does not refill a bucket", all, func(f *fixture) {
		f.start(`limits: {rate: 3/h}`)
		f.repeatCall(3, call{})
		f.apply(`limits: {rate: 10/s}`)
		f.doCall(call{}).assertRejected(verdict.CauseLimit)
		f.advanceTime(210 * ms)
		assertEqual(f, "admitted at the new rate", f.countAdmitted(5, call{}), 2)
	}},
}
