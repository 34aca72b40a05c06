package admin_test

import (
	"bytes"
	"encoding/json"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/admin"
	"github.com/seawall-go/seawall/rules"
)

const secret = "correct-horse-battery"

const shopRules = `
policies:
  product:
    inbound: GET /products/{id}
    limits: {quota: 10/m}
  stock:
    read_only: true
    breaker: {window: 2, open_for: 1m}
    concurrency: {max: 7}
    last_good: {}
features:
  comment: {owner: community, impact: Product pages show no reviews.}
`

type fixture struct {
	*testing.T
	guard   *seawall.Guard
	handler http.Handler
	log     *bytes.Buffer
}

func newFixture(t *testing.T, yaml string) *fixture {
	t.Helper()
	set, err := rules.Parse([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	log := new(bytes.Buffer)
	g, err := seawall.New(set, seawall.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return &fixture{T: t, guard: g, log: log, handler: admin.Handler(g, admin.Token(secret))}
}

// sendRequest serves a request with the given header names and values. The default Content-Type is that of a form.
func sendRequest(h http.Handler, method, target, body string, header ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// sendAsOperator sends a request with the bearer token, checks its status and returns its body.
func (f *fixture) sendAsOperator(expected int, method, target, body string) string {
	f.Helper()
	w := sendRequest(f.handler, method, target, body, "Authorization", "Bearer "+secret)
	if w.Code != expected {
		f.Fatalf("%s %s %.80s: status %d, expected %d: %.300s", method, target, body, w.Code, expected, w.Body)
	}
	return w.Body.String()
}

func (f *fixture) getBody(target string) string {
	f.Helper()
	return f.sendAsOperator(http.StatusOK, http.MethodGet, target, "")
}

// signIn returns a session's Cookie header.
func (f *fixture) signIn(form string) string {
	f.Helper()
	w := sendRequest(f.handler, http.MethodPost, "/", form)
	cookies := w.Result().Cookies()
	if w.Code != http.StatusSeeOther || len(cookies) != 1 {
		f.Fatalf("signing in: status %d, cookies %v", w.Code, cookies)
	}
	return cookies[0].Name + "=" + cookies[0].Value
}

// assertPageContains checks that the visible text of target contains each phrase.
func (f *fixture) assertPageContains(target string, phrases ...string) {
	f.Helper()
	markup := regexp.MustCompile(`(?s)<style>.*?</style>|<script>.*?</script>|<[^>]*>`)
	text := strings.Join(strings.Fields(html.UnescapeString(markup.ReplaceAllString(f.getBody(target), " "))), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			f.Errorf("the page lacks %q:\n%.3000s", phrase, text)
		}
	}
}

func decodeJSON[T any](t *testing.T, body string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(body), &v); err != nil {
		t.Fatalf("%v in %s", err, body)
	}
	return v
}
