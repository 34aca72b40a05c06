package httpmw_test

import (
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/httpmw"
)

// newStubbedClient returns a function that makes one GET through a guarded transport,
// to a dependency that responds with the given status and an unvalidated header.
func newStubbedClient(t *testing.T, policy string) func(user string, status int, h http.Header) (actual, attempts int) {
	var stubResponse http.Response
	var calls int
	g := newGuard(t, `policies: {site: {outbound: /, `+policy+`}}`)
	rt := httpmw.Transport(g, transportFunc(func(*http.Request) (*http.Response, error) {
		calls++
		return &http.Response{StatusCode: stubResponse.StatusCode, Header: stubResponse.Header, Body: io.NopCloser(strings.NewReader("body"))}, nil
	}))
	return func(user string, status int, h http.Header) (int, int) {
		stubResponse.StatusCode, stubResponse.Header, calls = status, h, 0
		req := httptest.NewRequest(http.MethodGet, baseURL, nil)
		req.Header.Set("Authorization", user)
		resp, err := rt.RoundTrip(req)
		requireNoError(t, err)
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
		requireNoError(t, err)
		return resp.StatusCode, calls
	}
}

var quotedString = regexp.MustCompile(`(?s)"(\\.|[^"\\])*("|\\?$)`)

// hasDirective looks for a directive outside quoted strings.
func hasDirective(cacheControl, name string) bool {
	for item := range strings.SplitSeq(quotedString.ReplaceAllString(cacheControl, `""`), ",") {
		if word, _, _ := strings.Cut(item, "="); strings.ToLower(strings.TrimSpace(word)) == name {
			return true
		}
	}
	return false
}

func FuzzCachingHeaders(f *testing.F) {
	f.Add("public, max-age=5", "3", "Accept")
	f.Add("private, public", "", "authorization")
	f.Add(`a="\", public, ", no-store`, "-1", "*")
	f.Add(`a="\", public, "`, "", "")
	f.Add("max-age=99999999999999999999, stale-if-error=99999999999", "4294967296", ",,")
	f.Fuzz(func(t *testing.T, cacheControl, age, vary string) {
		synctest.Test(t, func(t *testing.T) {
			get := newStubbedClient(t, `last_good: {max_age: 10s, shared: true}`)
			isServed := func(user string) bool {
				status, _ := get(user, 500, nil)
				return status == 200
			}
			get("ann", 200, http.Header{"Cache-Control": {cacheControl}, "Age": {age}, "Vary": {vary}})
			if isServed("ann") && (hasDirective(cacheControl, "no-store") || hasDirective(cacheControl, "no-cache")) {
				t.Error("an entry was served despite no-store or no-cache")
			}
			if isServed("bob") && (!hasDirective(cacheControl, "public") || hasDirective(cacheControl, "private")) {
				t.Error("another caller got an entry that is not public")
			}
			time.Sleep(10*time.Second + time.Millisecond)
			if isServed("ann") {
				t.Error("an entry outlived max_age")
			}
		})
	})
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"", "0", "3", "6", "-1", "1.5", "18446744073709551617", "Sat, 01 Jan 2000 00:00:02 GMT", "Fri, 31 Dec 9999 23:59:59 GMT"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		synctest.Test(t, func(t *testing.T) {
			get, startTime := newStubbedClient(t, `retry: {attempts: 2, max_backoff: 5s}`), time.Now()
			status, attempts := get("ann", 503, http.Header{"Retry-After": {value}})
			duration := time.Since(startTime)
			if status != 503 || duration > 5*time.Second {
				t.Fatalf("got %d after %v, expected the dependency's response within max_backoff", status, duration)
			}
			if seconds, ok := new(big.Int).SetString(value, 10); ok && strings.Trim(value, "0123456789") == "" {
				fits := seconds.Cmp(big.NewInt(5)) <= 0
				if fits != (attempts == 2) || fits && duration < time.Duration(seconds.Int64())*time.Second {
					t.Errorf("made %d attempts in %v", attempts, duration)
				}
			}
		})
	})
}
