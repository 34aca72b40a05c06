edge:
  trusted_proxies: ["2001:db8::/32", 10.1.2.3/8]
  client_ip_header: Forwarded
  deny: [198.51.100.7, 192.0.2.0/24]
  allow: 203.0.113.0/24
  ipv6_prefix: 48
  exempt: [/metrics, GET /healthz]
  limits: {quota: 600/m, by: ip, except: {192.0.2.9: 5/m}}
  concurrency: {max: 500, adaptive: true, queue: 7, wait: 30ms}
