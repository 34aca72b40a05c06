package main

import (
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/admin"
)

// pollAdminPage requests the admin page ten times a second, which is more often than a browser does.
func (s *fixture) pollAdminPage(g *seawall.Guard) {
	const token = "a token for the benchmark"
	page := admin.Handler(g, admin.Token(token))
	ticker, done := time.NewTicker(100*time.Millisecond), make(chan struct{})
	s.cleanup(func() { close(done) })
	go func() {
		for {
			r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			r.Header.Set("Authorization", "Bearer "+token)
			if page.ServeHTTP(w, r); w.Code != http.StatusOK {
				log.Fatalf("the admin page returned status %d", w.Code)
			}
			select {
			case <-ticker.C:
			case <-done:
				return
			}
		}
	}()
}
