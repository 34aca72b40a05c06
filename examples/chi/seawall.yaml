# yaml-language-server: $schema=../../docs/seawall.schema.json
#
# The shop's rules. It runs on a temporary copy of this file, whose path it prints,
# or on the file that -rules names. A saved change takes effect within a second.

edge:
  exempt: ["GET /healthz"]
  concurrency: {max: 500}

policies:
  product:
    inbound: ["GET /products/{id}"]
    limits:
      - {rate: 50/s, by: ip, fleet: false}   # -redis sets this to true in the temporary copy
    message: We are busy. Please try again shortly.

  catalogue:
    outbound: ["catalogue.internal/"]
    timeout: 500ms
    concurrency: {max: 100}
    breaker: {window: 10, min_calls: 5, open_for: 2s, max_open_for: 5s, probes: 2}
    last_good: {max_age: 30m, shared: true}

  comments:
    inbound: ["GET /products/{id}/comments"]
    priority: low
    feature: comment
    last_good: {shared: true}
    default: {body: '{"comments":[]}'}

  recommendations:
    inbound: ["GET /recommendations"]
    priority: low
    feature: recommendation                  # when degraded, serves the preset that shop.go registers
    default: {body: '{"products":[]}'}

  checkout:
    inbound: ["POST /checkout"]
    priority: critical
    degrade: never                           # fail instead of using a cached product or an older price
    limits:
      - {quota: 5/m, sliding: true, by: "header:X-User", fleet: false}
    message: Too many orders. Please wait a minute.

features:
  comment:
    enabled: true
    owner: community
    impact: Product pages show no reviews.
    off_when: [{cpu: 85%, for: 1m}]
  recommendation:
    owner: discovery
    impact: Everyone sees the same popular products.
    degraded_when: [{breaker_open: catalogue}]

tiers:
  daily-prices: {level: auto}
