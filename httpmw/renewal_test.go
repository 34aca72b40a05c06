package httpmw_test

import (
	"net/http"
	"testing"
	"time"
)

const (
	lastModified  = "Last-Modified: Mon, 01 Jan 1990 00:00:00 GMT"
	modifiedSince = "If-Modified-Since: Mon, 01 Jan 1990 00:00:00 GMT"
)

func respondNotModified(fields ...string) http.HandlerFunc {
	return respond(http.StatusNotModified, "", fields...)
}

func TestNotModifiedRenewsOnlyMatchingEntry(t *testing.T) {
	for name, c := range map[string]struct {
		stored, request, response []string
		isRenewed                 bool
	}{
		"same tag":            {[]string{`Etag: "a"`}, []string{`If-None-Match: "b", "a"`}, []string{`Etag: "a"`}, true},
		"weak tag":            {[]string{`Etag: W/"a"`}, []string{`If-None-Match: W/"a"`}, []string{`Etag: "a"`}, true},
		"tag in request only": {[]string{`Etag: "a"`}, []string{`If-None-Match: "a"`}, nil, true},
		"same date":           {[]string{lastModified}, []string{modifiedSince}, nil, true},
		"other tag":           {[]string{`Etag: "a"`, lastModified}, []string{`If-None-Match: "a", "b"`}, []string{`Etag: "b"`, lastModified}, false},
		"ambiguous tags":      {[]string{`Etag: "a"`}, []string{`If-None-Match: "a"`, `If-None-Match: "b"`}, nil, false},
		"other date":          {[]string{"Last-Modified: Sun, 01 Jan 1989 00:00:00 GMT"}, []string{modifiedSince}, nil, false},
		"no validator":        {nil, nil, nil, false},
		"other caller":        {[]string{`Etag: "a"`}, []string{"Authorization: bob"}, []string{`Etag: "a"`}, false},
		"other variant":       {[]string{`Etag: "a"`, "Vary: Referer"}, []string{"Referer: /a"}, []string{`Etag: "a"`}, false},
		"other Vary":          {[]string{`Etag: "a"`}, nil, []string{`Etag: "a"`, "Vary: Referer"}, false},
		"cookie":              {[]string{`Etag: "a"`}, nil, []string{`Etag: "a"`, "Set-Cookie: a=b"}, false},
		"degraded":            {[]string{`Etag: "a"`}, nil, []string{`Etag: "a"`, "Seawall-Degraded: last-good; cause=failure"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, everyLayout, func(s *fixture) {
				s.start(`last_good: {max_age: 5m}`)
				s.get(respondOK("good", c.stored...), "/")
				for range 6 {
					time.Sleep(time.Minute)
					assertEqual(s, "status", s.get(respondNotModified(c.response...), "/", c.request...).StatusCode, 304)
				}
				time.Sleep(10 * time.Second)
				if resp := s.get(failingHandler, "/"); c.isRenewed {
					resp.assertLastGood("good").assertField("Age", "10")
				} else {
					resp.assertNoFallback()
				}
			})
		})
	}
}

func TestNotModifiedUpdatesStoredFields(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good", `Etag: "a"`, "X-Kept: 1", "X-Updated: 1", "Content-Language: en"), "/")
		s.get(respondNotModified(`Etag: "a"`, "X-Updated: 2", "Content-Language: fr"), "/")
		s.get(failingHandler, "/").assertLastGood("good").assertField("X-Kept", "1").assertField("X-Updated", "2").assertField("Content-Language", "en")
		s.get(respondNotModified(`Etag: "a"`, "Cache-Control: no-store"), "/")
		s.get(failingHandler, "/").assertNoFallback()
	})
}

func TestNotModifiedDoesNotSharePrivateEntry(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.get(respondOK("ann's", lastModified), "/", "Authorization: ann")
		s.get(respondNotModified("Cache-Control: public"), "/", "Authorization: ann", modifiedSince)
		s.get(failingHandler, "/", "Authorization: bob").assertNoFallback()
	})
}

func TestNotModifiedDoesNotRestoreEntryInvalidatedInFlight(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("old", `Etag: "a"`), "/")
		s.get(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				respondNotModified(`Etag: "a"`)(w, r)
				s.fetch(s.newRequest(http.MethodDelete, "/", nil))
			}
		}, "/")
		s.get(failingHandler, "/").assertNoFallback()
	})
}
