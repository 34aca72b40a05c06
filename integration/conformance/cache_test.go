package conformance

import (
	"strconv"
	"strings"
	"time"
)

var cache = []behaviour{
	{"an entry serves ten failures, and serving does not extend its max_age", all, func(f *fixture) {
		f.start(`last_good: {max_age: 105s}`)
		f.doCall(call{})
		for i := range 10 {
			f.advanceTime(10 * time.Second)
			x := f.doCall(call{backend: failure}).assertCached("fresh").assertAttempts(1)
			x.assert(x.age == time.Duration(i+1)*10*time.Second, "the age to increase")
		}
		f.advanceTime(6 * time.Second)
		f.doCall(call{backend: failure}).assertNotCached()
	}},
	{"max_age defaults to five minutes", all, func(f *fixture) {
		f.start(`last_good: {}`)
		f.doCall(call{})
		f.advanceTime(5*time.Minute - ms)
		f.doCall(call{backend: failure}).assertCached("fresh")
		f.advanceTime(2 * ms)
		f.doCall(call{backend: failure}).assertNotCached()
	}},
	{"the entry is the latest response, and is served only on failure", all, func(f *fixture) {
		f.start(`last_good: {}`)
		for _, text := range []string{"first", "second", "second", "3rd"} {
			f.doCall(call{backend: respondWith(text)}).assertSuccess(text)
			f.doCall(call{backend: failure}).assertCached(text)
		}
	}},
	{"an unchanged response renews its entry", all, func(f *fixture) {
		f.start(`last_good: {max_age: 1m}`)
		f.doCall(call{})
		f.advanceTime(50 * time.Second)
		f.doCall(call{})
		f.advanceTime(50 * time.Second)
		f.doCall(call{backend: failure}).assertCached("fresh")
	}},
	{"an entry is served only for the same cache key", all, func(f *fixture) {
		f.start(`last_good: {shared: true}`)
		f.doCall(call{item: "1", backend: respondWith("one")})
		f.doCall(call{item: "2", backend: respondWith("two")})
		f.doCall(call{item: "1", backend: failure}).assertCached("one")
		f.doCall(call{item: "2", backend: failure}).assertCached("two")
		f.doCall(call{item: "12", backend: failure}).assertNotCached()
	}},
	{"a cancellation, panic, timeout or client error does not change the entry", all, func(f *fixture) {
		f.start(`last_good: {}, timeout: 1s`)
		f.doCall(call{})
		f.startCall(call{backend: hang}).cancelAndWait()
		f.doCall(call{backend: backend{panics: true}})
		f.doCall(call{backend: hang})
		f.doCall(call{backend: backend{status: 400}})
		f.doCall(call{backend: failure}).assertCached("fresh")
	}},
	{"a 404 invalidates the entry", all, func(f *fixture) {
		f.start(`last_good: {}`)
		f.doCall(call{})
		f.doCall(call{item: "2"})
		f.doCall(call{backend: backend{status: 404}}).assertBackendError(404)
		f.doCall(call{backend: failure}).assertNotCached()
		f.doCall(call{item: "2", backend: failure}).assertCached("fresh")
	}},
	{"a 404 invalidates a shared entry for every caller", networked, func(f *fixture) {
		f.omitCallerFunc = true
		f.start(`last_good: {shared: true}`)
		f.doCall(call{user: anonymous})
		f.doCall(call{user: anonymous, addr: "192.0.2.9", backend: backend{status: 404}})
		f.doCall(call{user: anonymous, backend: failure}).assertNotCached()
	}},
	{"a 401 or 403 invalidates only the entry of that caller", networked, func(f *fixture) {
		f.start(`last_good: {}`)
		for _, status := range []int{401, 403} {
			f.doCall(call{})
			f.doCall(call{user: "bob", backend: backend{status: status}})
			f.doCall(call{user: anonymous, backend: backend{status: status}})
			f.doCall(call{backend: failure}).assertCached("fresh")
			f.doCall(call{backend: backend{status: status}}).assertBackendError(status)
			f.doCall(call{backend: failure}).assertNotCached()
		}
	}},
	{"a 403 denies the shared entry to that caller only", networked, func(f *fixture) {
		f.startShared()
		f.doCall(call{user: anonymous})
		f.doCall(call{user: "bob", backend: backend{status: 403}})
		f.doCall(call{user: "bob", backend: failure}).assertNotCached()
		f.doCall(call{user: anonymous, backend: failure}).assertCached("fresh")
	}},
	{"a shared route that rejects a request without credentials becomes private", servers | transport, func(f *fixture) {
		f.start(`last_good: {shared: true}`)
		authorized := call{user: anonymous, header: header{"X-Unlisted": "1"}}
		f.doCall(authorized)
		f.repeatCall(2, call{item: "2", user: anonymous, addr: "192.0.2.9", backend: backend{status: 401}})
		f.doCall(call{user: anonymous, backend: failure}).assertNotCached()
		f.apply(`last_good: {shared: true}, timeout: 1s`)
		f.doCall(authorized)
		f.doCall(call{user: anonymous, backend: failure}).assertNotCached()
		f.assertLogged("no longer shares", 1)
	}},
	{"a slow response does not restore an entry that was invalidated after its request started", all, func(f *fixture) {
		f.start(`last_good: {}`)
		slow := f.startCall(call{backend: backend{latency: time.Second}})
		f.advanceTime(ms)
		f.doCall(call{backend: backend{status: 404}})
		slow.wait().assertSuccess("fresh")
		f.doCall(call{backend: failure}).assertNotCached()
	}},
	{"a scan stays within max_bytes and does not evict a frequently used entry", all, func(f *fixture) {
		f.extraSections = `store: {max_bytes: 256KiB}`
		f.start(`last_good: {}`)
		f.repeatCall(5, call{})
		for i := range 300 {
			f.doCall(call{item: "scan-" + strconv.Itoa(i), backend: respondWith(strings.Repeat("x", 4<<10))})
		}
		assertBetween(f, "stored bytes", int(f.guard.Snapshot().Store.Bytes), 1, 256<<10)
		f.doCall(call{backend: failure}).assertCached("fresh")
	}},
	{"a response larger than max_body is delivered complete and is not stored", all, func(f *fixture) {
		f.extraSections = `store: {max_body: 16KiB}`
		f.start(`last_good: {}`)
		huge := strings.Repeat("x", 200<<10)
		f.doCall(call{backend: respondWith(huge)}).assertSuccess(huge)
		f.doCall(call{backend: failure}).assertNotCached()
	}},
	{"a reload preserves entries and applies the new max_age", all, func(f *fixture) {
		f.start(`last_good: {}`)
		f.doCall(call{})
		f.advanceTime(time.Minute)
		f.apply(`last_good: {max_age: 2m}, timeout: 1s`)
		f.doCall(call{backend: failure}).assertCached("fresh")
		f.apply(`last_good: {max_age: 30s}`)
		f.doCall(call{backend: failure}).assertNotCached()
	}},
}
