# Every section that has defaults, with as few keys as it allows.
edge: {concurrency: {}}
policies:
  bare: {}
  sections: {concurrency: {}, breaker: {}, retry: {}, last_good: {}, default: {}, chaos: {latency: 1s}}
  limits: {limits: [{quota: 1/s}, {rate: 1/s}]}
  derived: {concurrency: {wait: 1s}, breaker: {window: 5, slow_after: 1s, open_for: 3s}, retry: {backoff: 5s}}
  queued: {concurrency: {max: 2, queue: 3}, breaker: {max_open_for: 500ms}, retry: {max_backoff: 10ms}}
store: {max_bytes: 2KiB}
features: {reviews: {}}
tiers: {prices: {}}
