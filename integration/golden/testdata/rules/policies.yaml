x-base: &base {timeout: 1.5s, retry: {attempts: 5, backoff: 20ms, max_backoff: 3s, budget: 25%}}
policies:
  catalog:
    <<: *base
    inbound: ["/export/{rest...}", "GET shop.test/{$}"]
    outbound: ["search.internal:9200/", /shop.Stock/]
    priority: low
    enforce: 50%
    read_only: true
    feature: reviews
    concurrency: {max: 4, adaptive: false}
    breaker: {window: 30s, min_calls: 7, errors: 0.1%, slow_after: 2s, slow: 80%, consecutive: 4, sustained: 5s,
              open_for: 2s, max_open_for: 2 hours, probes: 9}
    chaos: {errors: 5%, latency: 300ms, delayed: 10%}
    degrade: auto
    degrade_on_limit: true
    last_good: {max_age: 1w, shared: true}
    presets:
      /export/a?b=1: {status: 203, content_type: text/csv, body: "a,b\n1,2\n"}
      sku-7: {body: '{"name":"Küche"}'}
    fallback_timeout: 40ms
    default: {status: 204}
    message: "true"
  payment: {<<: *base, retry: null, priority: critical, degrade: never, enforce: 0%, breaker: {window: 50}}
  account: {priority: normal, last_good: {max_age: 30s}}
features: {reviews: {}}
