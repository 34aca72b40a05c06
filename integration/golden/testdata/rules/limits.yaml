policies:
  shop:
    inbound: GET /products/{id}
    limits:
      - {name: window, quota: 10/30s, by: [ip, route, host], fleet: true}
      - {quota: 1_000/day, sliding: true, by: ["header:X-User", "query:plan", "cookie:session"], enforce: 12.5%}
      - {rate: 2.5/s, burst: 9, wait: 250ms, warmup: 1m30s, by: "path:id", except: {b: 1/h, a: 100-S}}
      - {rate: 100 rps, burst: 100, by: ["field:buyer.plan", "key:tenant", key], enforce: 100%}
