package conformance

import (
	"strconv"
	"strings"

	"github.com/seawall-go/seawall/verdict"
)

// newKeyBehaviour returns the behaviour for the limit key by. newCall returns a call whose key has value.
func newKeyBehaviour(by string, appliesTo adapters, newCall func(value string) call) behaviour {
	return behaviour{"each value of " + by + " has its own counter", appliesTo, func(f *fixture) {
		f.start(`limits: {quota: 2/m, by: "` + by + `"}`)
		long := strings.Repeat("x", 2000)
		for _, value := range []string{"a", "b", "A", long + "a", long + "b"} {
			assertEqual(f, "admitted", f.countAdmitted(3, newCall(value)), 2)
		}
	}}
}

var keys = []behaviour{
	newKeyBehaviour("$ITEM", all, func(v string) call { return call{item: v} }),
	newKeyBehaviour("key:plan", all, func(v string) call { return call{plan: v} }),
	newKeyBehaviour("header:x-TENANT", networked, func(v string) call { return call{header: header{"X-Tenant": v}} }),
	newKeyBehaviour("query:q", overHTTP, func(v string) call { return call{item: "1?page=1&q=" + v} }),
	newKeyBehaviour("cookie:sid", overHTTP, func(v string) call { return call{header: header{"Cookie": "theme=dark; sid=" + v}} }),
	{"different encodings of a value are the same key", overHTTP, func(f *fixture) {
		f.start(`limits: {quota: 1/m, by: [$ITEM, "query:q"]}`)
		f.doCall(call{item: "a?q=b+c"}).assertSuccess("fresh")
		f.doCall(call{item: "%61?x=1&%71=%62%20c"}).assertRejected(verdict.CauseLimit)
	}},
	{"route and host are the same for every item and caller", networked, func(f *fixture) {
		f.start(``)
		for _, by := range []string{"route", "host"} {
			f.apply(`limits: {quota: 1/m, by: ` + by + `}`)
			f.doCall(call{}).assertSuccess("fresh")
			f.doCall(call{item: "2", user: "bob", addr: "192.0.2.9"}).assertRejected(verdict.CauseLimit)
		}
	}},
	{"a list of keys counts each combination without collisions", networked, func(f *fixture) {
		f.start(`limits: {quota: 1/m, by: ["header:X-User", "key:plan"]}`)
		for _, c := range []call{{user: "a", plan: "bc"}, {user: "ab", plan: "c"}, {user: "a", plan: "c"}, {user: "c", plan: "a"}} {
			assertEqual(f, "admitted", f.countAdmitted(2, c), 1)
		}
	}},
	{"except sets the limit of one key", all, func(f *fixture) {
		f.start(``)
		for _, algorithm := range []string{"quota", "rate", "sliding: true, quota"} {
			f.apply(`limits: {` + algorithm + `: 2/m, by: "key:plan", except: {gold: 5/m, trial: 1/m}}`)
			for plan, expected := range map[string]int{"gold": 5, "trial": 1, "plain": 2} {
				assertEqual(f, algorithm+" "+plan, f.countAdmitted(6, call{plan: plan}), expected)
			}
		}
	}},
	{"an inbound call without the key is counted by address", servers, func(f *fixture) {
		f.start(``)
		for _, by := range []string{"header:X-Tenant", "key:plan", "key:unwired", "cookie:sid", "query:q", "field:absent"} {
			f.apply(`limits: {quota: 2/m, by: "` + by + `"}`)
			assertEqual(f, by, f.countAdmitted(3, call{addr: "192.0.2.1"}), 2)
			assertEqual(f, by+" from another address", f.countAdmitted(3, call{addr: "192.0.2.2"}), 2)
		}
	}},
	{"an outbound call without the key is still limited", outbound, func(f *fixture) {
		f.start(`limits: {quota: 2/m, by: "key:plan"}`)
		assertEqual(f, "admitted", f.countAdmitted(5, call{}), 2)
	}},
	{"a key value does not collide with an address", servers, func(f *fixture) {
		f.start(`limits: {quota: 1/m, by: "key:plan"}`)
		f.doCall(call{plan: "192.0.2.1", addr: "192.0.2.9"})
		f.doCall(call{addr: "192.0.2.1"}).assertSuccess("fresh")
	}},
	{"a full table admits new keys and still limits a frequent key", all, func(f *fixture) {
		f.extraSections = `store: {max_keys: 64}`
		f.start(`limits: {quota: 1/h, by: "key:plan"}`)
		f.repeatCall(3, call{plan: "busy"})
		for i := range 150 {
			f.doCall(call{plan: strconv.Itoa(i)}).assertSuccess("fresh")
			if i%3 == 0 {
				f.doCall(call{plan: "busy"}).assertRejected(verdict.CauseLimit)
			}
		}
		assertBetween(f, "keys", f.guard.Snapshot().Store.Keys, 1, 64)
	}},
}
