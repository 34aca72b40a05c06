package limit

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	// maxBurst fits in an int, and a float64 can still decrement it by one.
	maxBurst = min(math.MaxInt, 1<<52)
	// coldFactor is the fraction of the rate and the burst at which a warm-up starts.
	coldFactor = 1.0 / 3
)

// baseTime is an arbitrary time with a monotonic reading. rate.Limiter only
// subtracts times, which is faster with such readings.
var baseTime = time.Now()

func toTime(t clock.Time) time.Time { return baseTime.Add(time.Duration(t)) }

// bucket is a token bucket. Its token count is negative while callers are queued.
type bucket struct {
	limiter     rate.Limiter
	warmupStart clock.Time
	// deferredBurst is nonzero if the last call found the bucket full, with this many
	// tokens, and limiter has not counted that call. If the bucket refills before the
	// next call, as it does for most keys below their rate, limiter never needs to.
	deferredBurst int
}

// startWarmup makes the bucket cold and full.
func (b *bucket) startWarmup(s *Spec, now clock.Time) {
	b.warmupStart = now
	b.resetLimiter(scaleBurst(s, b.warmupFactor(s, now, now)))
}

// resetLimiter fills the bucket. applySpec then sets its rate.
func (b *bucket) resetLimiter(burst int) { b.limiter, b.deferredBurst = *rate.NewLimiter(1, burst), 0 }

func (b *bucket) take(d *Decision, s *Spec, lastCall, now clock.Time, maxWait time.Duration) (ttl time.Duration) {
	if b.isFullAgain(s, lastCall, now) {
		d.OK, d.Remaining, d.Reset = true, s.Burst-1, roundDuration(s.tokenInterval())
		return d.Reset + min(s.Warmup, maxDuration)
	}
	perSecond := b.applySpec(s, lastCall, now)
	if b.isIdle(s, lastCall, now) {
		b.startWarmup(s, now)
		perSecond = b.applySpec(s, now, now)
	}
	interval := float64(time.Second) / perSecond
	tokens := b.reserveToken(d, s, interval, now, maxWait)
	return roundDuration((float64(s.Burst)-tokens)*interval) + min(s.Warmup, maxDuration)
}

// isFullAgain reports whether the deferred call's token has been refilled and the bucket is warm.
func (b *bucket) isFullAgain(s *Spec, lastCall, now clock.Time) bool {
	return int64(b.deferredBurst) == s.Burst &&
		float64(now-lastCall)*float64(s.Rate.Count) >= float64(s.Rate.Per) &&
		(s.Warmup == 0 || lastCall.Sub(b.warmupStart) >= s.Warmup && now.Sub(lastCall) < s.Warmup)
}

// reserveToken decides a call and returns the remaining tokens. interval is in nanoseconds per token.
func (b *bucket) reserveToken(d *Decision, s *Spec, interval float64, now clock.Time, maxWait time.Duration) float64 {
	t := toTime(now)
	tokens := b.limiter.TokensAt(t)
	// rate.Limiter queues reservations without bound, so maxWait is checked first.
	// A wait below one nanosecond is a rounding error.
	wait := (1 - tokens) * interval
	switch {
	case wait >= float64(max(maxWait, 0))+1:
		d.Reset = roundDuration(wait)
		return tokens
	case wait >= 1:
		d.Wait = min(roundDuration(wait), maxWait)
		d.readyAt = now.Add(d.Wait)
	}
	if tokens == float64(s.Burst) {
		b.deferredBurst = int(tokens)
	} else {
		b.limiter.ReserveN(t, 1)
	}
	d.setAdmitted(tokens-1, interval)
	return tokens - 1
}

// setAdmitted fills in d for a call that leaves tokens in the bucket.
func (d *Decision) setAdmitted(tokens, interval float64) {
	remaining := max(int64(tokens+1e-9), 0)
	d.OK, d.Remaining, d.Reset = true, remaining, roundDuration((float64(remaining)+1-tokens)*interval)
}

func (b *bucket) computeDelay(s Spec, lastCall, now clock.Time) time.Duration {
	if b.deferredBurst > 1 {
		return 0
	}
	interval := float64(time.Second) / b.applySpec(&s, lastCall, now)
	return roundDuration(max(1-b.limiter.TokensAt(toTime(now)), 0) * interval)
}

// cancelReservation returns the token reserved for readyAt if it is the last in the
// queue. Any other would be reissued for an instant that a later caller holds.
// rate.Reservation.CancelAt makes the same check at the reservation's original
// rate, so it returns too many tokens after the rate has been raised.
func (b *bucket) cancelReservation(s *Spec, readyAt, lastCall, now clock.Time) {
	perSecond := b.applySpec(s, lastCall, now)
	t := toTime(now)
	if math.Abs(b.limiter.TokensAt(t)+readyAt.Sub(now).Seconds()*perSecond) < 0.5 {
		b.limiter.ReserveN(t, -1)
	}
}

// applySpec counts a deferred call, and sets the limiter's rate and burst from s as of
// lastCall, so that a change applies immediately and adds no token. It returns the
// tokens per second at now.
func (b *bucket) applySpec(s *Spec, lastCall, now clock.Time) float64 {
	if b.deferredBurst > 0 {
		b.resetLimiter(b.deferredBurst)
		b.limiter.ReserveN(toTime(lastCall), 1)
	}
	fullRate, factor := s.perSecond(), b.warmupFactor(s, now, now)
	if limit := rate.Limit(fullRate * b.warmupFactor(s, lastCall, now)); limit != b.limiter.Limit() {
		b.limiter.SetLimitAt(toTime(lastCall), limit)
	}
	if burst := scaleBurst(s, factor); burst != b.limiter.Burst() {
		b.limiter.SetBurstAt(toTime(lastCall), burst)
	}
	return fullRate * factor
}

// warmupFactor returns the mean fraction of s that applies between from and to. The
// fraction rises linearly from coldFactor to 1 during s.Warmup.
func (b *bucket) warmupFactor(s *Spec, from, to clock.Time) float64 {
	if from.Sub(b.warmupStart) >= s.Warmup {
		return 1
	}
	start, end := float64(from-b.warmupStart)/float64(s.Warmup), float64(to-b.warmupStart)/float64(s.Warmup)
	deficit := (1 - coldFactor) * (1 - (start+min(end, 1))/2)
	if end > 1 {
		deficit *= (1 - start) / (end - start)
	}
	return 1 - deficit
}

// isIdle reports whether the bucket has been full and unused for s.Warmup.
func (b *bucket) isIdle(s *Spec, lastCall, now clock.Time) bool {
	return s.Warmup > 0 && now.Sub(lastCall) >= s.Warmup &&
		b.limiter.TokensAt(toTime(now.Add(-s.Warmup))) >= float64(b.limiter.Burst())
}

func scaleBurst(s *Spec, factor float64) int {
	return max(int(float64(min(s.Burst, maxBurst))*factor+1e-9), 1)
}

// roundDuration rounds nanoseconds to a Duration. It rounds up values that a float64
// cannot hold exactly, so that waiting for the result is always enough.
func roundDuration(nanoseconds float64) time.Duration {
	if nanoseconds >= float64(maxDuration) {
		return maxDuration
	}
	d := time.Duration(nanoseconds + 0.5)
	return d + d>>49
}

// tokenBatch admits up to batchSize calls on tokens that a bucket is known to have,
// and then reserves them together. That is exact while the bucket cannot have
// filled, since only a full bucket discards tokens. It is too large to keep per key.
type tokenBatch struct {
	active        bool
	spec          Spec
	interval      float64 // nanoseconds per token
	start         clock.Time
	tokens        float64 // at start
	pendingTokens int
}

// begin starts a batch after a call to the bucket in state.
func (t *tokenBatch) begin(state *keyState, s *Spec) {
	if b := state.algorithm.(*bucket); b.deferredBurst == 0 && s.Warmup == 0 {
		tokens := b.limiter.TokensAt(toTime(state.lastCall))
		*t = tokenBatch{active: true, spec: *s, interval: s.tokenInterval(), start: state.lastCall, tokens: tokens}
	}
}

// take admits a call into d and reports true, or reports false if the bucket must decide.
func (t *tokenBatch) take(d *Decision, state *keyState, s *Spec, now clock.Time) bool {
	if !t.active || t.pendingTokens == batchSize || t.spec != *s {
		return false
	}
	now = max(now, state.lastCall)
	refilled := t.tokens + float64(now-t.start)/t.interval
	remaining := refilled - float64(t.pendingTokens+1)
	if remaining < 0 || refilled >= float64(min(s.Burst, maxBurst)) {
		return false
	}
	t.pendingTokens++
	state.lastCall = now
	d.setAdmitted(remaining, t.interval)
	return true
}

// flush ends the batch. It must precede any other use of state.
func (t *tokenBatch) flush(state *keyState) {
	if t.pendingTokens > 0 {
		state.algorithm.(*bucket).limiter.ReserveN(toTime(state.lastCall), t.pendingTokens)
	}
	t.active, t.pendingTokens = false, 0
}
