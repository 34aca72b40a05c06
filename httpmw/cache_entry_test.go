package httpmw_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestEntryHasHeaderBodyAndTrailer(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}`)
		large := strings.Repeat("0123456789", 10_000)
		s.get(func(w http.ResponseWriter, _ *http.Request) {
			addFields(w.Header(), []string{"Content-Type: text/csv", `Etag: "1"`, "X-Tag: a", "X-Tag: b", "Trailer: X-Sum"})
			fmt.Fprint(w, large[:10])
			flush(w)
			_, _ = io.WriteString(w, large[10:50_000])
			_, _ = io.Copy(w, io.LimitReader(strings.NewReader(large[50_000:]), 1<<20))
			w.Header().Set("X-Sum", "45")
		}, "/").assertResponse(200, large)
		actual := s.get(failingHandler, "/").assertLastGood(large).assertField("Content-Type", "text/csv").assertField("Etag", `"1"`).assertField("X-Tag", "a", "b")
		assertEqual(s, "trailer", actual.Trailer.Get("X-Sum"), "45")
		assertEqual(s, "ages", len(actual.Header.Values("Age")), 1)
	})
}

func TestEntryPreservesStatusAndSniffedType(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		for status, body := range map[int]string{200: "", 203: "<html>", 204: ""} {
			original := s.get(respond(status, body), "/")
			s.get(failingHandler, "/").assertMarked(status, body, "last-good; cause=failure").assertField("Content-Type", original.Header.Values("Content-Type")...)
		}
	})
}

func TestSetCookieIsNotReplayed(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		for _, name := range []string{"Set-Cookie", "set-cookie"} {
			s.get(respondOK("welcome", name+": sid=1"), "/").assertResponse(200, "welcome").assertField("Set-Cookie", "sid=1")
			s.get(failingHandler, "/").assertNoFallback().assertField("Set-Cookie")
		}
		s.get(respondOK("plain", "Trailer: X-Sum"), "/")
		s.get(respond(500, "", "Set-Cookie: sid=2"), "/").assertLastGood("plain").assertField("Set-Cookie")
	})
}

func TestSetCookieTrailerIsNotReplayed(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.get(func(w http.ResponseWriter, _ *http.Request) {
			flush(w)
			w.Header().Set(http.TrailerPrefix+"Set-Cookie", "sid=1")
		}, "/")
		assertEqual(s, "cookie", s.get(failingHandler, "/").Trailer.Get("Set-Cookie"), "")
	})
}

func TestIncompleteResponsePreservesEntry(t *testing.T) {
	begin := func(w http.ResponseWriter) {
		fmt.Fprint(w, "par")
		flush(w)
	}
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(allFeatures)
		s.get(respondOK("whole"), "/")
		for name, handler := range map[string]http.HandlerFunc{
			"short":  respondOK("par", "Content-Length: 7"),
			"panics": func(w http.ResponseWriter, _ *http.Request) { begin(w); panic("midway") },
			"aborts": func(w http.ResponseWriter, _ *http.Request) { begin(w); panic(http.ErrAbortHandler) },
		} {
			// Behind a proxy, an error before the header is sent may still be replaced.
			actual := s.get(handler, "/")
			if isAborted := actual.err != nil && (actual.body == "par" || actual.body == ""); !isAborted && actual.body != "whole" {
				s.Errorf("%s: got %q and error %v, expected the start of the body and an error", name, actual.body, actual.err)
			}
			s.get(failingHandler, "/").assertLastGood("whole")
		}

		s.setHandler(func(w http.ResponseWriter, r *http.Request) { begin(w); blockUntilCancelled(w, r) })
		ctx, cancel := context.WithCancel(s.Context())
		cancelled := s.open(s.newRequest("GET", "/", nil).WithContext(ctx))
		cancel()
		cancelled.Body.Close()
		s.open(s.newRequest("GET", "/", nil)).Body.Close()
		s.waitForHandlers()
		s.get(failingHandler, "/").assertLastGood("whole")
		s.waitForPermitsInUse(0)
	})
}

func TestTruncatedBodyIsFailure(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`breaker: {}`)
		s.get(respondOK("par", "Content-Length: 7"), "/")
		s.assertBreakerCounts(1, 1)
		s.do(s.newRequest("HEAD", "/", nil)).assertResponse(200, "")
		s.assertBreakerCounts(2, 1)
	})
}

func TestCloseDrainsBodyAfterDecoder(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`last_good: {}, concurrency: {max: 1}`)
		decode := func(body string, end time.Duration) {
			s.setHandler(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintln(w, body)
				flush(w)
				select {
				case <-time.After(end):
				case <-r.Context().Done():
				}
			})
			resp := s.open(s.newRequest("GET", "/", nil))
			requireNoError(s.T, json.NewDecoder(resp.Body).Decode(new(struct{})))
			startTime := time.Now()
			requireNoError(s.T, resp.Body.Close())
			assertEqual(s, "Close returned within 100ms", time.Since(startTime) < 100*time.Millisecond, true)
			s.waitForHandlers()
		}
		decode(`{"n":1}`, time.Millisecond)
		s.get(failingHandler, "/").assertLastGood("{\"n\":1}\n")
		decode(`{"n":2}`, time.Hour)
		s.get(failingHandler, "/").assertLastGood("{\"n\":1}\n")
	})
}

func TestRangeConditionalAndHeadRequestsPreserveEntry(t *testing.T) {
	file := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", `"1"`)
		http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("0123456789"))
	}
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(file, "/")
		for field, status := range map[string]int{
			"Range: bytes=2-4": 206, "Range: bytes=0-1,4-5": 206, "Range: bytes=99-": 416, `If-None-Match: "1"`: 304, `If-Match: "2"`: 412,
		} {
			s.get(file, "/", field).assertStatus(status)
			s.get(failingHandler, "/", field).assertLastGood("0123456789").assertField("Content-Range")
		}
		s.setHandler(file)
		s.do(s.newRequest("HEAD", "/", nil)).assertResponse(200, "")
		s.get(failingHandler, "/").assertLastGood("0123456789")
		s.do(s.newRequest("HEAD", "/", nil)).assertLastGood("").assertField("Content-Length", "10")
	})
}

func TestOversizedResponsePassesUncached(t *testing.T) {
	huge := strings.Repeat("x", 300<<10)
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.sections = `store: {max_body: 64KiB}`
		s.start(`last_good: {}`)
		for _, fields := range [][]string{nil, {fmt.Sprint("Content-Length: ", len(huge))}} {
			s.get(respondOK(huge, fields...), "/").assertResponse(200, huge)
			s.get(failingHandler, "/").assertNoFallback()
		}
	})
}

func TestEntryServesOnlyItsOwnTarget(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.get(respondOK("one"), "/a/b?x=1&y=2")
		for _, target := range []string{"/a/b", "/a/b?x=1", "/a/b?y=2&x=1", "/a%2Fb?x=1&y=2", "/a/b/?x=1&y=2", "/A/b?x=1&y=2", "/a/b%3Fx=1&y=2"} {
			s.get(failingHandler, target).assertNoFallback()
		}
		otherHost := s.newRequest("GET", "/a/b?x=1&y=2", nil)
		otherHost.Host = "other.test"
		s.do(otherHost).assertNoFallback()
		s.do(s.newRequest("GET", "/a/b?x=1&y=2", strings.NewReader("a body"))).assertNoFallback()
		s.get(failingHandler, "/a/b?x=1&y=2").assertLastGood("one")
	})
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
	_, _ = w.Write(body) // the client may have disconnected
}

// newUnsizedBody returns a body for which net/http sets neither ContentLength nor GetBody.
func newUnsizedBody(body string) io.Reader { return io.MultiReader(strings.NewReader(body)) }

func TestCacheKeyIncludesBodyUnderReadOnly(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.sections = `store: {max_body: 1KiB}`
		s.start(`read_only: true, last_good: {}`)
		long := strings.Repeat("q", 2<<10)
		s.setHandler(echo)
		for _, query := range []string{"a", "b", long} {
			s.do(s.newRequest("POST", "/", newUnsizedBody(query))).assertResponse(200, query)
		}
		s.setHandler(respondOK("for a long query"))
		s.do(s.newRequest("POST", "/", newUnsizedBody(long+"1")))
		s.setHandler(failingHandler)
		s.do(s.newRequest("POST", "/", newUnsizedBody("a"))).assertLastGood("a")
		s.do(s.newRequest("POST", "/", newUnsizedBody("b"))).assertLastGood("b")
		s.do(s.newRequest("POST", "/", newUnsizedBody("c"))).assertNoFallback()
		s.do(s.newRequest("PUT", "/", newUnsizedBody("a"))).assertNoFallback()
		s.do(s.newRequest("POST", "/", newUnsizedBody(long+"2"))).assertNoFallback()
	})
}

func TestEntryPreservesDisabledSniffing(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(edgeCaseHandlers["not sniffed"], "/")
		assertEqual(s, "Content-Type", s.get(failingHandler, "/").assertLastGood("<html>").Header.Get("Content-Type"), "")
	})
}

func TestCacheKeyIsBuiltBeforeHandlerModifiesRequest(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Authorization")
			r.URL.Path = "/public"
			fmt.Fprint(w, "ann's")
		}, "/me", "Authorization: ann")
		s.get(failingHandler, "/me").assertNoFallback()
		s.get(failingHandler, "/public", "Authorization: ann").assertNoFallback()
		s.get(failingHandler, "/me", "Authorization: ann").assertLastGood("ann's")
	})
}
