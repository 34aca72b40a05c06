package httpmw_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestEntryServesOnlyReceivedURL(t *testing.T) {
	for name, c := range map[string]struct {
		rewrite    func(*http.Request)
		own, other string
	}{
		"prefix": {func(r *http.Request) { r.URL.Path = r.URL.Path[strings.LastIndex(r.URL.Path, "/"):] }, "/ann/orders", "/bob/orders"},
		"token":  {func(r *http.Request) { r.URL.RawQuery = "" }, "/orders?token=ann", "/orders?token=bob"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, policy := range []string{`last_good: {}`, `last_good: {shared: true}`} {
				runWithFakeClock(t, middlewareOnly, func(s *fixture) {
					s.outer = func(next http.Handler) http.Handler {
						return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
							c.rewrite(r)
							next.ServeHTTP(w, r)
						})
					}
					s.start(policy)
					s.get(respondOK("ann's"), c.own)
					s.get(failingHandler, c.other).assertNoFallback()
					s.get(failingHandler, "/orders").assertNoFallback()
					s.get(failingHandler, c.own).assertLastGood("ann's")

					s.setHandler(respondOK("deleted"))
					s.do(s.newRequest(http.MethodDelete, c.own, nil))
					s.get(failingHandler, c.own).assertNoFallback()
				})
			}
		})
	}
}
