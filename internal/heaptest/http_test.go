package heaptest_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
)

// blockedReader returns io.EOF once it is closed.
type blockedReader chan struct{}

func (r blockedReader) Read([]byte) (int, error) {
	<-r
	return 0, io.EOF
}

type panicReader struct{}

func (panicReader) Read([]byte) (int, error) { panic(errDown) }

func TestConcurrentResponsesStayWithinBudget(t *testing.T) {
	// With a previous entry, each recording starts as a comparison with that entry's body.
	for _, hasPreviousEntry := range []bool{false, true} {
		t.Run(fmt.Sprint("previous entry=", hasPreviousEntry), func(t *testing.T) {
			forEachHTTPAdapter(t, sharedPolicy, func(f *fixture, adapter httpAdapter) {
				blocked := make(blockedReader)
				send := adapter(f.guard, func(r *http.Request) (*http.Response, error) {
					return newResponse(io.MultiReader(strings.NewReader(payload), blocked)), nil
				})
				store := adapter(f.guard, func(*http.Request) (*http.Response, error) { return newResponse(strings.NewReader(payload)), nil })
				var wg sync.WaitGroup
				for i := range 200 {
					if hasPreviousEntry {
						store(fmt.Sprint("/", i), nil, io.Discard)
					}
					wg.Go(func() {
						var verifier payloadVerifier
						if send(fmt.Sprint("/", i), nil, &verifier); verifier.count != len(payload) {
							f.Errorf("received %d bytes, expected %d", verifier.count, len(payload))
						}
					})
					synctest.Wait()
				}
				f.assertHeapBelow(maxHeap)
				close(blocked)
				wg.Wait()
				f.assertCachesLargeBodies(adapter)
			})
		})
	}
}

func TestQueuedRequestBodiesStayWithinBudget(t *testing.T) {
	for _, hasLength := range []bool{false, true} {
		t.Run(fmt.Sprint("Content-Length=", hasLength), func(t *testing.T) {
			forEachHTTPAdapter(t, sharedPolicy+", concurrency: {max: 1, queue: 100, wait: 1m}", func(f *fixture, adapter httpAdapter) {
				blocked, callCount := make(chan struct{}), 0
				send := adapter(f.guard, func(r *http.Request) (*http.Response, error) {
					<-blocked
					callCount++
					f.assertPayload(r.Body)
					return newResponse(strings.NewReader("ok")), nil
				})
				var wg sync.WaitGroup
				for i := range 100 {
					body := io.Reader(strings.NewReader(payload))
					if !hasLength {
						body = io.MultiReader(body)
					}
					wg.Go(func() { send(fmt.Sprint("/", i), body, io.Discard) })
				}
				f.assertHeapBelow(maxHeap)
				close(blocked)
				if wg.Wait(); callCount != 100 {
					f.Errorf("the backend received %d requests, expected 100", callCount)
				}
				f.assertCachesLargeBodies(adapter)
			})
		})
	}
}

func TestFallbackFunctionIsSkippedWhenBodyExceedsBudget(t *testing.T) {
	callCount := 0
	checkBody := seawall.WithFallback("p", func(_ context.Context, r fallback.Request) (fallback.Answer, error) {
		if callCount++; string(r.Body) != payload {
			t.Errorf("the fallback function received %d bytes, expected %d", len(r.Body), len(payload))
		}
		return fallback.Answer{}, nil
	})
	forEachHTTPAdapter(t, "read_only: true", func(f *fixture, adapter httpAdapter) {
		callCount = 0
		blocked := make(chan struct{})
		send := adapter(f.guard, func(*http.Request) (*http.Response, error) {
			<-blocked
			return nil, errDown
		})
		for range 100 {
			go send("/", strings.NewReader(payload), io.Discard)
			synctest.Wait()
		}
		f.assertHeapBelow(maxHeap)
		for range 100 {
			blocked <- struct{}{}
			synctest.Wait()
		}
		if callCount == 0 {
			f.Error("the fallback function was never called")
		}
	}, checkBody)
}

func TestBudgetIsReleasedOnEveryEnding(t *testing.T) {
	respondWith := func(tail io.Reader) (*http.Response, error) {
		return newResponse(io.MultiReader(strings.NewReader(payload), tail)), nil
	}
	for name, backend := range map[string]roundTripFunc{
		"panic":             func(*http.Request) (*http.Response, error) { panic(errDown) },
		"panic in the body": func(*http.Request) (*http.Response, error) { return respondWith(panicReader{}) },
		"error in the body": func(*http.Request) (*http.Response, error) { return respondWith(iotest.ErrReader(errDown)) },
		"past max_body":     func(*http.Request) (*http.Response, error) { return respondWith(strings.NewReader("x")) },
		"timeout": func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachHTTPAdapter(t, sharedPolicy+", timeout: 10ms", func(f *fixture, adapter httpAdapter) {
				send := adapter(f.guard, backend)
				for range 10 { // more than the 8 MiB budget, if each call leaked its 1 MiB
					func() {
						defer func() { _ = recover() }()
						send("/", strings.NewReader(payload), io.Discard)
					}()
				}
				f.assertCachesLargeBodies(adapter)
			})
		})
	}
}

func TestBudgetIsReleasedAfterRejection(t *testing.T) {
	forEachHTTPAdapter(t, sharedPolicy+", concurrency: {max: 1, queue: 1, wait: 1ms}", func(f *fixture, adapter httpAdapter) {
		blocked := make(chan struct{})
		send := adapter(f.guard, func(*http.Request) (*http.Response, error) {
			<-blocked
			return nil, errDown
		})
		go send("/", nil, io.Discard)
		synctest.Wait()
		for range 10 { // more than the 8 MiB budget, if each call leaked its 1 MiB
			send("/", strings.NewReader(payload), io.Discard)
		}
		close(blocked)
		synctest.Wait()
		f.assertCachesLargeBodies(adapter)
	})
}

func TestUnfinishedResponseBodiesDoNotDisableCaching(t *testing.T) {
	for _, closesEarly := range []bool{false, true} {
		t.Run(fmt.Sprint("closed early=", closesEarly), func(t *testing.T) {
			runWithGuard(t, sharedPolicy, func(f *fixture) {
				transport := httpmw.Transport(f.guard, roundTripFunc(func(*http.Request) (*http.Response, error) {
					resp := newResponse(strings.NewReader(payload))
					resp.ContentLength = mebibyte
					return resp, nil
				}))
				var openBodies []io.Reader
				for i := range 100 {
					resp, err := transport.RoundTrip(newRequest(fmt.Sprint("/", i), nil))
					if err != nil {
						f.Fatal(err)
					}
					if _, err := io.CopyN(io.Discard, resp.Body, 16); err != nil {
						f.Fatal(err)
					}
					if closesEarly {
						resp.Body.Close()
					} else {
						openBodies = append(openBodies, io.MultiReader(strings.NewReader(payload[:16]), resp.Body))
						time.Sleep(time.Second)
					}
				}
				f.assertHeapBelow(maxHeap)
				f.assertCachesLargeBodies(httpAdapters["transport"])
				for _, body := range openBodies {
					f.assertPayload(body)
				}
			})
		})
	}
}

func TestEntriesDoNotRetainRequestURL(t *testing.T) {
	for name, echo := range map[string]func(resp *http.Response, part string){
		"header value": func(resp *http.Response, part string) { resp.Header["Etag"] = []string{part} },
		"header name":  func(resp *http.Response, part string) { resp.Header[part] = []string{"1"} },
		"trailer":      func(resp *http.Response, part string) { resp.Trailer = http.Header{"Sum": {part}} },
		"Vary":         func(resp *http.Response, part string) { resp.Header["Vary"] = []string{part} },
	} {
		t.Run(name, func(t *testing.T) {
			forEachHTTPAdapter(t, sharedPolicy, func(f *fixture, adapter httpAdapter) {
				send := adapter(f.guard, func(r *http.Request) (*http.Response, error) {
					resp := newResponse(strings.NewReader("ok"))
					echo(resp, r.URL.RawQuery[:len("Echo")])
					return resp, nil
				})
				for i := range 200 {
					send(fmt.Sprint("/", i, "?Echo", payload[:64<<10]), nil, io.Discard)
				}
				f.assertHeapBelow(2 * mebibyte)
				if count := f.guard.Snapshot().Store.Copies; count != 200 {
					f.Errorf("the cache has %d entries, expected 200", count)
				}
			})
		})
	}
}
