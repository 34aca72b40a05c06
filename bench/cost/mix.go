package main

import (
	"math"
	"math/rand/v2"
)

// mix is seeded random traffic, so that a row has inputs that nothing was tuned to. A nil mix is
// uniform traffic: identical clients in round-robin order.
type mix struct {
	calls   []mixedCall // repeated for as long as the row runs
	headers []int       // by client
	ipv6    []bool      // by client
}

type mixedCall struct {
	client  int
	size    int // of the response
	version int // of the response
}

// newMixedWorkload returns the workload of a mixed row. Each client requests one URL, so the cache entries
// total about 40 MiB, which fits in the default store of 64 MiB.
func newMixedWorkload(w workload) workload {
	const smallest = 100
	w.clients, w.urls, w.body, w.changing = 4096, 3000, 64*kib, true
	m, random := new(mix), rand.New(rand.NewPCG(1, 2))
	sizes, versions := make([]int, w.urls), make([]int, w.clients)
	for url := range sizes {
		sizes[url] = int(smallest * math.Pow(float64(w.body)/smallest, random.Float64()))
	}
	for range w.clients {
		m.headers, m.ipv6 = append(m.headers, 5+random.IntN(16)), append(m.ipv6, random.IntN(2) == 0)
	}
	zipf := rand.NewZipf(random, 1.1, 1, uint64(w.clients-1))
	for range 1 << 16 {
		client := int(zipf.Uint64())
		if random.IntN(5) == 0 {
			versions[client]++
		}
		m.calls = append(m.calls, mixedCall{client, sizes[client%w.urls], versions[client]})
	}
	w.mix = m
	return w
}

// client returns the index of the client that makes call i. That index, modulo the URL count, also
// selects the URL.
func (m *mix) client(i int) int {
	if m == nil {
		return i
	}
	return m.call(i).client
}

func (m *mix) call(i int) mixedCall { return m.calls[i%len(m.calls)] }
