package lastgood_test

import (
	"strconv"
	"sync"
	"testing"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
)

func TestPrivateKeyOmitsProxyHops(t *testing.T) {
	const xff, client = "X-Forwarded-For", "198.51.100.1"
	for name, c := range map[string]struct {
		stored, requested []string
		expected          string
	}{
		"CDN address":     {[]string{xff, client + ", 192.0.2.1"}, []string{xff, client + ",192.0.2.2, 10.0.0.1"}, "entry"},
		"line per hop":    {[]string{xff, client, xff, "192.0.2.1"}, []string{xff, client, xff, "192.0.2.2"}, "entry"},
		"original":        {[]string{"X-Original-Forwarded-For", client + ", 192.0.2.1"}, []string{"X-Original-Forwarded-For", client}, "entry"},
		"Forwarded":       {[]string{"Forwarded", `For="[2001:db8::1]";by=a, for=192.0.2.1`}, []string{"Forwarded", `For="[2001:db8::1]";by=b, for=192.0.2.2`}, "entry"},
		"other client":    {[]string{xff, client + ", 192.0.2.1"}, []string{xff, "198.51.100.2, 192.0.2.1"}, miss},
		"other intranet":  {[]string{xff, "10.0.0.5, " + client}, []string{xff, "10.0.0.5, 198.51.100.2"}, miss},
		"unknown address": {[]string{xff, "unknown, " + client}, []string{xff, "unknown, 198.51.100.2"}, miss},
		"other host":      {[]string{"Forwarded", "for=" + client + ", host=a"}, []string{"Forwarded", "for=" + client + ", host=b"}, miss},
		"second header":   {[]string{"Forwarded", "for=192.0.2.1", xff, client}, []string{"Forwarded", "for=192.0.2.1", xff, "198.51.100.2"}, miss},
	} {
		run(t, name, func(_ *testing.T, r *replica) {
			r.store(privateRequest("/p", append(c.stored, "Cookie", "session=a")...), cacheControl{}, "entry")
			r.assertBody(privateRequest("/p", append(c.requested, "Cookie", "session=a")...), c.expected)
		})
	}
}

func TestVaryCookieOmitsAnalyticsOnlyForIdentifiedCaller(t *testing.T) {
	withCookie := func(cookie string) request { return privateRequest("/p", "Cookie", cookie) }
	byName := func(cookie string) request { return withCaller(withCookie(cookie), "alice") }
	outbound := func(cookie string) request {
		return with(withCookie(cookie), func(req *request) { req.Direction = lastgood.Outbound })
	}
	for name, c := range map[string]struct {
		stored, requested request
		expected          string
	}{
		"analytics":          {withCookie("sid=a; _ga=1"), withCookie("_ga=2; sid=a; __cf_bm=3"), "entry"},
		"named caller":       {byName("sid=a; _ga=1"), byName("sid=a; _ga=2"), "entry"},
		"session":            {byName("sid=a; _ga=1"), byName("sid=b; _ga=1"), miss},
		"preference":         {byName("lang=en"), byName("lang=de"), miss},
		"consent":            {withCookie("sid=a; CookieConsent=yes"), withCookie("sid=a; CookieConsent=no"), miss},
		"shared entry":       {sharedRequest("/p", "Cookie", "_ga=1"), sharedRequest("/p", "Cookie", "_ga=2"), miss},
		"anonymous outbound": {outbound("_ga=1"), outbound("_ga=2"), miss},
	} {
		run(t, name, func(_ *testing.T, r *replica) {
			r.store(c.stored, cacheControl{Vary: []string{"Cookie"}}, "entry")
			r.assertBody(c.stored, "entry")
			r.assertBody(c.requested, c.expected)
		})
	}
}

func TestSameCallerWithOverlappingAttempts(t *testing.T) {
	req := privateRequest("/p", "Authorization", "0")
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			sent := fields("User-Agent", "go", "Authorization", strconv.Itoa(i))
			for range 1000 {
				if actual := req.SameCaller(sent); actual != (i == 0) {
					t.Errorf("SameCaller(%v) = %v", sent, actual)
					return
				}
			}
		})
	}
	wg.Wait()
}
