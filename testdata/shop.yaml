# yaml-language-server: $schema=../docs/seawall.schema.json
# A shop that uses every kind of rule.

edge:
  trusted_proxies: [10.0.0.0/8]
  client_ip_header: X-Forwarded-For
  deny: [192.0.2.0/24, 198.51.100.7]
  allow: [10.1.0.0/16]
  ipv6_prefix: 64
  exempt: ["GET /healthz"]
  limits:
    - {quota: 600/m, by: ip}
    - {rate: 2000/s, burst: 400, warmup: 30s}
  concurrency: {adaptive: true}

fleet:
  replicas: 3
  timeout: 25ms
  on_error: local

policies:
  # Product pages are served from the last-good cache during an outage.
  product:
    inbound: ["GET /products/{id}"]
    limits:
      - rate: 500/s
        by: path:id
        except: {sku-1: 50/s}
        enforce: 10%
    degrade_on_limit: true
    timeout: 800ms
    breaker: {}
    last_good: {max_age: 5m, shared: true}
    presets:
      /products/sku-1: {body: '{"id":"sku-1","name":"Kettle"}'}
    default: {status: 200, content_type: application/json, body: '{"status":"degraded"}'}
    message: We are busy. Please try again shortly.

  # Orders are shed last and never get a fallback response.
  checkout:
    inbound: ["POST /checkout"]
    priority: critical
    degrade: never
    limits:
      - {quota: 5/m, sliding: true, by: "header:X-User", fleet: true}

  comments:
    inbound: ["GET /products/{id}/comments"]
    priority: low
    feature: comment
    default: {body: '{"comments":[]}'}

  # A fragile dependency, called at an even pace.
  bank:
    outbound: ["bank.internal/"]
    timeout: 2s
    limits:
      - {rate: 100/s, burst: 1, wait: 250ms}
    concurrency: {max: 50, queue: 20, wait: 100ms}
    breaker: {window: 10s, min_calls: 20, errors: 30%, sustained: 10s, open_for: 5s, max_open_for: 1m}

  stock:
    outbound: ["/shop.Stock/Get"]
    read_only: true
    timeout: 1500ms
    breaker: {window: 10, min_calls: 10, errors: 50%, slow_after: 1s, slow: 50%, consecutive: 5,
              open_for: 30s, probes: 3}
    retry: {attempts: 4, backoff: 1s, max_backoff: 4s, budget: 20%}
    last_good: {max_age: 10s, shared: true}
    default: {body: '{"available":false}'}

  search:
    outbound: ["search.internal:9200/"]
    retry: {}
    chaos: {errors: 5%, latency: 300ms, delayed: 10%}

  # A dry run: reported, not enforced.
  export:
    inbound: ["GET /export/"]
    enforce: 0%
    concurrency: {max: 2}

store: {max_bytes: 64MiB, max_body: 1MiB, max_keys: 1000000}

features:
  comment:
    enabled: true
    owner: community
    impact: Product pages show no reviews.
    off_when: [{cpu: 80%, for: 1m}, {breaker_open: stock}]
    recover: auto
  recommendation:
    enabled: true
    degraded: true

tiers:
  daily-prices: {level: auto}
