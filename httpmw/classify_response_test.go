package httpmw_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/verdict"
)

const errorBody = `{"ok":false}`

// startWithBodyClassifier treats errorBody as a failure, and returns the prefixes that were classified.
func (s *fixture) startWithBodyClassifier(policy string) (prefixes chan string) {
	prefixes = make(chan string, 100)
	s.options = append(s.options, httpmw.ClassifyResponse(func(_ *http.Request, status int, h http.Header, prefix []byte) verdict.Outcome {
		prefixes <- string(prefix)
		if bytes.HasPrefix(prefix, []byte(errorBody)) || h.Get("X-Failed") != "" {
			return verdict.Failure
		}
		return httpmw.Outcome(status, nil)
	}))
	s.start(policy)
	return prefixes
}

func TestClassifyResponseFailureGetsFallbackAndKeepsEntry(t *testing.T) {
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	fmt.Fprint(compressor, errorBody)
	requireNoError(t, compressor.Close())
	failures := []http.HandlerFunc{
		respondOK(errorBody), respondOK(errorBody + strings.Repeat(" ", 100<<10)), respondOK("", "X-Failed: 1"),
		respondOK(compressed.String(), "Content-Encoding: gzip"), respond(http.StatusBadRequest, errorBody),
		func(w http.ResponseWriter, _ *http.Request) {
			for _, c := range []byte(errorBody) {
				fmt.Fprintf(w, "%c", c)
			}
		},
	}
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.startWithBodyClassifier(`last_good: {}, breaker: {}`)
		s.get(respondOK("fresh"), "/").assertResponse(200, "fresh")
		for _, failure := range failures {
			s.get(failure, "/").assertLastGood("fresh")
		}
		s.setHandler(respondOK(errorBody))
		s.do(s.newRequest(http.MethodPost, "/", nil)).assertResponse(200, errorBody)
		s.get(failingHandler, "/").assertLastGood("fresh")
		s.get(respondOK(errorBody), "/uncached").assertResponse(200, errorBody)
		s.assertBreakerCounts(len(failures)+4, len(failures)+3)
	})
}

func TestClassifyResponseFailureIsRetried(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.startWithBodyClassifier(`retry: {attempts: 2}`)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			s.setHandler(respondOK("fresh"))
			respondOK(errorBody)(w, r)
		}, "/").assertResponse(200, "fresh")
	})
}

func TestClassifyResponseReceivesPrefixOnceAndPreservesBody(t *testing.T) {
	for _, size := range []int{0, 1, 4095, 4096, 4097, 70 << 10} {
		for _, writeSize := range []int{1000, 1 << 20} {
			runWithFakeClock(t, bothAdapters, func(s *fixture) {
				prefixes, body := s.startWithBodyClassifier(allFeatures), strings.Repeat("0123456789", size)[:size]
				s.get(func(w http.ResponseWriter, _ *http.Request) {
					for rest := body; rest != ""; rest = rest[min(writeSize, len(rest)):] {
						fmt.Fprint(w, rest[:min(writeSize, len(rest))])
					}
					w.Header().Set("X-Late", "1")
				}, "/").assertResponse(200, body)
				assertEqual(s, "classifier calls", len(prefixes), 1)
				assertEqual(s, "prefix", <-prefixes, body[:min(size, 4096)])
				if size > 0 {
					s.get(failingHandler, "/").assertLastGood(body).assertField("X-Late")
				}
			})
		}
	}
}

func TestClassifyResponseDoesNotDelayStreams(t *testing.T) {
	for _, c := range []struct {
		layouts             []layout
		policy, contentType string
	}{
		{bothAdapters, `timeout: 1h`, "text/event-stream"},
		{bothAdapters, `timeout: 1h`, "application/grpc"},
		{bothAdapters, `stream: true`, "text/plain"},
		{bothAdapters, `stream: true, enforce: 0%`, "text/plain"},
		{bothAdapters, `stream: true`, "application/graphql-response+json"},
		{middlewareOnly, `timeout: 1h`, "text/plain"},
	} {
		runWithFakeClock(t, c.layouts, func(s *fixture) {
			s.startWithBodyClassifier(c.policy)
			s.setHandler(func(w http.ResponseWriter, r *http.Request) {
				respondOK("first", "Content-Type: "+c.contentType)(w, r)
				flush(w)
				time.Sleep(time.Minute)
			})
			start := time.Now()
			_, err := io.ReadFull(s.open(s.newRequest(http.MethodGet, "/", nil)).Body, make([]byte, len("first")))
			requireNoError(s.T, err)
			assertEqual(s, "delay of "+c.contentType+" under "+c.policy, time.Since(start), 0)
			time.Sleep(time.Minute)
		})
	}
}
