// Package retry computes backoff delays and enforces the retry budget.
package retry

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
)

const (
	windowSeconds  = 10
	reserveRetries = 10  // lets a caller with little traffic retry
	retryCost      = 100 // one retry in percent of a call, so whole percentages are exact
)

// Backoff returns the delay before retry number n, counted from 1. It doubles from
// cfg.Backoff, has a jitter of one sixth either way, and is at most cfg.MaxBackoff.
func Backoff(cfg *rules.Retry, n int) time.Duration {
	delay := cfg.MaxBackoff
	if doublings := max(n-1, 0); cfg.Backoff <= delay>>doublings {
		delay = cfg.Backoff << doublings
	}
	below := delay / 6
	above := min(below, cfg.MaxBackoff-delay)
	return delay - below + rand.N(below+above+1)
}

// Budget limits retries to a percentage of the last 10 seconds of calls, plus a reserve
// of 10. A retry storm spends the reserve only once: it is restored by unused budget,
// by successful retries, or after 10 seconds without a call to Spend.
// The zero value is ready to use, and it is safe for concurrent use.
type Budget struct {
	calls  atomic.Int64 // cumulative
	second atomic.Int64 // of the latest checkpoint

	mu            sync.Mutex
	checkpoints   [windowSeconds + 1]totals // at the start of each recent second
	retries       int64                     // cumulative
	balance       float64                   // unspent budget at lastSpend; negative while the reserve is in use
	creditedCalls int64                     // the calls that balance includes
	lastSpend     clock.Time
}

type totals struct{ calls, retries int64 }

// RecordCall records a first attempt.
func (b *Budget) RecordCall(now clock.Time) {
	if toSeconds(now) > b.second.Load() {
		b.mu.Lock()
		b.advanceLocked(now)
		b.mu.Unlock()
	}
	b.calls.Add(1)
}

// Spend takes one retry from a budget of percent, and reports whether one was available.
func (b *Budget) Spend(percent rules.Percent, now clock.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	second := b.advanceLocked(now)
	calls := b.calls.Load()
	// The second that is partly outside the window counts its retries but not its calls.
	allowed := float64(percent) * float64(calls-b.checkpoint(second-windowSeconds+1).calls)
	spent := retryCost * float64(b.retries-b.checkpoint(second-windowSeconds).retries)

	b.balance = min(b.balance+float64(percent)*float64(calls-b.creditedCalls), allowed)
	if now.Sub(b.lastSpend) >= windowSeconds*time.Second {
		b.balance = allowed
	}
	b.creditedCalls, b.lastSpend = calls, max(b.lastSpend, now)

	if min(b.balance, allowed-spent)+reserveRetries*retryCost < retryCost {
		return false
	}
	b.balance -= retryCost
	b.retries++
	return true
}

// Refund refunds a successful retry to the balance. The retry still counts in the window.
func (b *Budget) Refund() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.balance += retryCost
}

// advanceLocked writes a checkpoint for each second up to now, and returns the latest second.
func (b *Budget) advanceLocked(now clock.Time) int64 {
	last := b.second.Load()
	second := max(last, toSeconds(now))
	for s := max(last+1, second-windowSeconds); s <= second; s++ {
		*b.checkpoint(s) = totals{b.calls.Load(), b.retries}
	}
	b.second.Store(second)
	return second
}

func (b *Budget) checkpoint(second int64) *totals {
	const n = int64(len(b.checkpoints))
	return &b.checkpoints[(second+n)%n]
}

func toSeconds(now clock.Time) int64 { return int64(now) / int64(time.Second) }
