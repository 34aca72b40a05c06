# One file serves both ends here. A server and a client in two programs would each have their own.
fleet: {timeout: 1s}                     # for -redis: the first call includes the connection time
policies:
  shelf:                                 # the server
    inbound: ["/shop.Stock/"]
    limits:
      - {quota: 3/m, by: "header:x-app", except: {storefront: 600/m}}
    message: Too many calls. Please slow down.

  stock:                                 # the client's reads
    outbound: ["/shop.Stock/Get"]
    timeout: 2s
    breaker: {consecutive: 3, open_for: 1s, probes: 1}
    last_good: {max_age: 1m, shared: true, public: true}
    default: {body: '{"label":"ask in store"}'}

  orders:                                # the client's writes
    outbound: ["/shop.Stock/Reserve"]
    timeout: 2s
    degrade: never
