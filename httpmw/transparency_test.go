package httpmw_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"reflect"
	"testing"
	"time"
)

// edgeCaseHandlers are handlers that depend on the details of net/http's ResponseWriter.
var edgeCaseHandlers = map[string]http.HandlerFunc{
	"nothing":      func(http.ResponseWriter, *http.Request) {},
	"only headers": func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Tag", "a") },
	"sniffed":      func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
	"not sniffed": func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>")
	},
	"sniffed from a reader": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, newUnsizedBody("<html>")) },
	"an empty write first":  func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(nil); failingHandler(w, r) },
	"an empty copy first": func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, newUnsizedBody(""))
		failingHandler(w, r)
	},
	"two statuses": func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(http.StatusCreated); failingHandler(w, r) },
	"two failures": func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		failingHandler(w, r)
	},
	"a late header":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a"); w.Header().Set("X-Late", "a") },
	"a body after 204":  respond(204, "a"),
	"a body too long":   respondOK("abc", "Content-Length: 0"),
	"flushed first":     func(w http.ResponseWriter, r *http.Request) { flush(w); failingHandler(w, r) },
	"a flushed failure": func(w http.ResponseWriter, r *http.Request) { failingHandler(w, r); flush(w); fmt.Fprint(w, "!") },
	"redirect":          func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/b", http.StatusFound) },
	"trailers": func(w http.ResponseWriter, _ *http.Request) {
		h := w.Header()
		h.Set("Trailer", "x-sum, X-Unset")
		fmt.Fprint(w, "a")
		flush(w)
		h.Set("X-Sum", "1")
		h.Set(http.TrailerPrefix+"X-Undeclared", "2")
	},
	"a trailer withdrawn": func(w http.ResponseWriter, r *http.Request) {
		respondOK("a", "Trailer: X-Sum", "X-Sum: pending")(w, r)
		w.Header().Del("X-Sum")
	},
	"a trailer on a flushed failure": func(w http.ResponseWriter, r *http.Request) {
		failingHandler(w, r)
		flush(w)
		w.Header().Set(http.TrailerPrefix+"X-Why", "disk")
	},
}

func TestGuardedResponseEqualsUnguardedResponse(t *testing.T) {
	runOnSockets(t, []layout{asMiddleware, asTransport}, func(s *fixture) {
		s.start(``)
		unguarded := &fixture{T: s.T, client: &http.Client{CheckRedirect: s.client.CheckRedirect}}
		unguarded.client.Transport = s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.handler.Load())(w, r) })).transport
		for _, policy := range []string{``, `last_good: {}`, `last_good: {}, timeout: 1m, breaker: {min_calls: 100}`} {
			s.apply(policy)
			for name, handler := range edgeCaseHandlers {
				s.setHandler(handler)
				for _, method := range []string{"HEAD", "GET"} {
					request := func() *http.Request { return s.newRequest(method, "/"+rand.Text(), nil) }
					if actual, expected := summarizeResponse(s.do(request())), summarizeResponse(unguarded.do(request())); !reflect.DeepEqual(actual, expected) {
						s.Errorf("%s %s under {%s}:\n got %v\nexpected %v", method, name, policy, actual, expected)
					}
				}
			}
		}
	})
}

func summarizeResponse(r response) []any {
	r.Header.Del("Date")
	return []any{r.StatusCode, r.Header, r.ContentLength, r.body, r.Trailer, r.err == nil}
}

func TestInterimResponsePassesWithoutCommitting(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(allFeatures)
		getWithHint := func(then http.HandlerFunc) response {
			s.setHandler(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Link", "</a.css>")
				w.WriteHeader(http.StatusEarlyHints)
				then(w, r)
			})
			hints := make(chan string, 2)
			actual := s.do(s.newRequest("GET", "/", nil).WithContext(httptrace.WithClientTrace(s.Context(), &httptrace.ClientTrace{
				Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
					hints <- fmt.Sprint(status, h["Link"])
					return nil
				},
			})))
			assertEqual(s, "hints", len(hints), 1)
			assertEqual(s, "hint", <-hints, "103 [</a.css>]")
			return actual
		}
		getWithHint(respondOK("good")).assertResponse(200, "good")
		getWithHint(failingHandler).assertLastGood("good")
	})
}

func TestExpectContinueReachesHandler(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(allFeatures)
		s.frontend.transport.ExpectContinueTimeout = time.Hour
		s.setHandler(echo)
		s.do(s.newRequest("PUT", "/", newUnsizedBody("upload"), "Expect: 100-continue")).assertResponse(200, "upload")
		s.setHandler(respond(403, ""))
		s.do(s.newRequest("PUT", "/", s.newStalledUpload(), "Expect: 100-continue")).assertResponse(403, "")
	})
}

func TestRequestTrailersArrive(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(allFeatures)
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			echo(w, r)
			fmt.Fprint(w, r.Trailer.Get("X-Sum"))
		})
		req := s.newRequest("POST", "/", newUnsizedBody("sum="))
		req.Trailer = http.Header{"X-Sum": {"1"}}
		s.do(req).assertResponse(200, "sum=1")
	})
}

func TestPanicReachesOuterRecoveryWithNothingSent(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer func() { respond(500, fmt.Sprint(recover()))(w, r) }()
				next.ServeHTTP(w, r)
			})
		}
		s.start(allFeatures + `, default: {body: default}`)
		s.get(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "/").assertResponse(500, http.ErrAbortHandler.Error())
		s.assertBreakerCounts(1, 1)
		s.waitForPermitsInUse(0)
	})
}

func TestTransportDoesNotModifyRequest(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(allFeatures + `, read_only: true`)
		for _, handler := range []http.HandlerFunc{echo, failingHandler} {
			s.setHandler(handler)
			req := s.newRequest("POST", "/", newUnsizedBody("query"))
			before, fieldCount := *req, len(req.Header)
			actual := s.do(req)
			assertEqual(s, "body", actual.body, "query")
			assertEqual(s, "Response.Request", actual.Request, req)
			assertEqual(s, "request unchanged", req.Body == before.Body && req.Context() == before.Context() && len(req.Header) == fieldCount, true)
		}
	})
}
