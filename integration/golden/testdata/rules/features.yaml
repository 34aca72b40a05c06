policies: {stock: {breaker: {}}}
features:
  reviews:
    owner: community
    impact: Product pages show no reviews.
    off_when: [{cpu: 90%, for: 1m}, {breaker_open: stock}]
    degraded_when: {cpu: 70%}
    recover: manual
  search: {enabled: false}
  ranking: {enabled: true, degraded: true, recover: auto}
tiers:
  prices: {level: 2, check_every: 5s}
  stock: {level: auto}
