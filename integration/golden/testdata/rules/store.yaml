fleet: {replicas: 12, timeout: 40ms, on_error: refuse}
store: {max_bytes: 1.5 GiB, max_body: 500kB, max_keys: 1e4}
