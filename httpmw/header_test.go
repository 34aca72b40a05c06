package httpmw_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/verdict"
)

var freshnessFields = []string{
	"Cache-Control: max-age=86400", "CDN-Cache-Control: max-age=86400", "Cloudflare-CDN-Cache-Control: max-age=86400",
	"Surrogate-Control: max-age=86400", "Expires: Fri, 01 Jan 2100 00:00:00 GMT", "X-Accel-Expires: 86400", "Edge-Control: max-age=1d",
}

func setOuterFields(fields ...string) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), fields)
			next.ServeHTTP(w, r)
		})
	}
}

func (r response) assertAbsent(fields []string) response {
	r.fixture.Helper()
	for _, field := range fields {
		name, _, _ := strings.Cut(field, ":")
		r.assertField(name)
	}
	return r
}

func (r response) assertUncacheable() {
	r.fixture.Helper()
	r.assertAbsent(freshnessFields[1:]).assertField("Cache-Control", "no-store")
}

func TestOuterFreshnessIsRemovedFromRejectionsAndFallbacks(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.outer = setOuterFields(freshnessFields...)
		s.start(`last_good: {}, timeout: 1s, limits: {quota: 4/m}`)
		s.get(respondOK("good"), "/").assertField("Cache-Control", "max-age=86400").assertField("Surrogate-Control", "max-age=86400")
		s.get(failingHandler, "/").assertLastGood("good").assertUncacheable()
		s.get(blockUntilCancelled, "/other").assertStatus(504).assertUncacheable()
		s.get(respondOK("upstream", verdict.Header+": default; cause=failure"), "/").assertUncacheable()
		s.get(respondOK("good"), "/other").assertStatus(429).assertUncacheable()
		s.apply(`default: {body: default}`)
		s.get(failingHandler, "/").assertMarked(200, "default", "default; cause=failure").assertUncacheable()
	})
}

func TestHandlerFreshnessIsRemovedFromLastGood(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good", freshnessFields...), "/")
		s.get(failingHandler, "/").assertLastGood("good").assertUncacheable()
	})
}

func TestOuterBodyFieldsAreSentOnlyWithTheirBody(t *testing.T) {
	fields := []string{
		`Etag: "1"`, "Last-Modified: Sat, 01 Jan 2000 00:00:00 GMT", "Content-Digest: sha-256=:AA==:", "Repr-Digest: sha-256=:AA==:",
		"Content-Encoding: br", "Content-Disposition: attachment", "Content-Language: fr",
	}
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				addFields(w.Header(), append(fields, "Content-Length: 4"))
				if r.Header.Get("Traceparent") != "" {
					w.Header().Set("Etag", `"2"`)
				}
				next.ServeHTTP(w, r)
			})
		}
		s.start(`last_good: {}, limits: {quota: 2/m}`)
		s.get(respondOK("good"), "/").assertResponse(200, "good")
		s.get(failingHandler, "/", "Traceparent: 1").assertLastGood("good").assertField("Etag", `"1"`).assertField("Content-Encoding", "br")
		s.get(failingHandler, "/other").assertResponse(429, `{"title":"Too Many Requests","status":429,"cause":"limit"}`+"\n").assertAbsent(fields)
		s.apply(`default: {body: default}`)
		s.get(failingHandler, "/").assertMarked(200, "default", "default; cause=failure").assertAbsent(fields)
	})
}

func TestDateCountsTowardsAge(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		date := func(age time.Duration) string { return "Date: " + time.Now().Add(-age).UTC().Format(http.TimeFormat) }
		s.get(respondOK("good", date(time.Hour), "Cache-Control: max-age=60, must-revalidate"), "/stale")
		s.get(failingHandler, "/stale").assertNoFallback()
		for i, c := range []struct{ date, age, expected string }{
			{date(40 * time.Second), "Age: 10", "40"},
			{date(10 * time.Second), "Age: 40", "40"},
			{date(-time.Hour), "Age: 0", "0"},
			{"Date: invalid", "Age: 5", "5"},
		} {
			s.get(respondOK("good", c.date, c.age), fmt.Sprint("/", i))
			s.get(failingHandler, fmt.Sprint("/", i)).assertLastGood("good").assertField("Age", c.expected)
		}
	})
}

func TestFieldsNamedByConnectionAreNotCached(t *testing.T) {
	runOnSockets(t, bothAdapters, restrictToHTTP1(func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			respondOK("good", "Connection: x-internal , X-Late", "X-Internal: 1", "X-Public: 1", "Trailer: X-Late")(w, r)
			w.Header().Set("X-Late", "1")
		}, "/")
		actual := s.get(failingHandler, "/").assertLastGood("good").assertField("X-Internal").assertField("X-Public", "1")
		assertEqual(s, "trailer X-Late", actual.Trailer.Get("X-Late"), "")
	}))
}

func TestNoStoreWithSetCookieRemovesEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("old"), "/")
		s.get(respondOK("new", "Set-Cookie: a=1"), "/")
		s.get(failingHandler, "/").assertLastGood("old")
		s.get(respondOK("new", "Cache-Control: no-store", "Set-Cookie: a=1"), "/")
		s.get(failingHandler, "/").assertNoFallback()
	})
}

func TestMaxBytesHandlerSetsFormLimit(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.outer = func(next http.Handler) http.Handler { return http.MaxBytesHandler(next, 12<<20) }
		s.start(``)
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			err := r.ParseForm()
			fmt.Fprintf(w, "%d %T", len(r.FormValue("a")), err)
		})
		for _, policy := range []string{`timeout: 1m`, `read_only: true, last_good: {}`} {
			s.apply(policy)
			for size, expected := range map[int]string{11 << 20: "11534336 <nil>", 12 << 20: "0 *http.MaxBytesError"} {
				form := struct{ *strings.Reader }{strings.NewReader("a=" + strings.Repeat("x", size))}
				s.do(s.newRequest("POST", "/", form, "Content-Type: application/x-www-form-urlencoded")).assertResponse(200, expected)
			}
		}
	})
}
