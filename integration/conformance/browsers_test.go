package conformance

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// browserUser is the state that a browser carries from one request to the next.
type browserUser struct {
	session, analyticsID, analyticsState string
	address, referer, language           string
	chromium                             bool
}

func generateBrowserUser(random *rand.Rand) browserUser {
	return browserUser{
		session:        fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()),
		analyticsID:    fmt.Sprintf("GA1.1.%d.1799000000", random.Uint32()),
		analyticsState: generateAnalyticsState(random),
		address:        fmt.Sprint("198.51.100.", random.IntN(50)), // about 20 users behind each address
		referer:        "https://shop.test/",
		language:       pick(random, "en-US,en;q=0.9", "de-DE,de;q=0.9,en;q=0.8"),
		chromium:       random.IntN(4) > 0,
	}
}

func generateAnalyticsState(random *rand.Rand) string {
	return fmt.Sprintf("GS2.1.s%d$o3$g1$t%d$j60$l0$h0", random.Uint32(), random.Uint32())
}

// buildHeader returns the header of one request as it arrives through a CDN and a load balancer.
func (u *browserUser) buildHeader(random *rand.Rand) http.Header {
	trace := fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
	fields := header{
		"Cookie": fmt.Sprintf("_ga=%s; session=%s; _fbp=fb.1.1799000000.%.8s; _ga_7XK2M9Q4PL=%s; __cf_bm=%s",
			u.analyticsID, u.session, u.analyticsID[6:], u.analyticsState, trace[8:]),
		"User-Agent":      "Mozilla/5.0 (X11; Linux x86_64; rv:146.0) Gecko/20100101 Firefox/146.0",
		"Accept":          "application/json, text/plain, */*",
		"Accept-Encoding": "gzip, deflate, br, zstd", "Accept-Language": u.language, "Referer": u.referer,
		"Sec-Fetch-Dest": "empty", "Sec-Fetch-Mode": "cors", "Sec-Fetch-Site": "same-origin", "Priority": "u=1, i",
		"Sentry-Trace": trace + "-" + trace[:16] + "-0",
		"Baggage":      "sentry-environment=production,sentry-public_key=49d0f7386ad6,sentry-trace_id=" + trace,

		"Cf-Ray": trace[:16] + "-FRA", "Cf-Connecting-Ip": u.address, "Cf-Ipcountry": "DE", "Cf-Visitor": `{"scheme":"https"}`,
		"Cdn-Loop": "cloudflare; loops=1", "X-Forwarded-Proto": "https", "X-Forwarded-Port": "443",
		"X-Forwarded-For": fmt.Sprint(u.address, ", 192.0.2.", random.IntN(250)),
		"X-Amzn-Trace-Id": "Root=1-" + trace[:8] + "-" + trace[8:],
	}
	if u.chromium {
		fields["User-Agent"] = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/143.0.0.0 Safari/537.36"
		fields["Sec-Ch-Ua"] = `"Google Chrome";v="143", "Chromium";v="143", "Not A(Brand";v="24"`
		fields["Sec-Ch-Ua-Mobile"], fields["Sec-Ch-Ua-Platform"] = "?0", `"Windows"`
	}
	h := http.Header{}
	for name, value := range fields {
		h.Set(name, value)
	}
	return h
}

func TestReturningBrowserUsersReceiveTheirOwnEntries(t *testing.T) {
	const userCount = 1000
	for lastGood, minHits := range map[string]int{`{}`: 850, `{by: ["cookie:session"]}`: 990} {
		t.Run(lastGood, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			var failing atomic.Bool
			server := startAccountServer(t, lastGood, &failing)
			users := make([]browserUser, userCount)
			for i := range users {
				users[i] = generateBrowserUser(random)
				if body, _ := fetchAccount(t, server, users[i].buildHeader(random)); body != users[i].session {
					t.Fatalf("user %d received %q from a healthy handler", i, body)
				}
			}

			for _, i := range random.Perm(userCount)[:userCount*80/100] {
				users[i].analyticsState = generateAnalyticsState(random)
			}
			for _, i := range random.Perm(userCount)[:userCount*50/100] {
				users[i].referer = fmt.Sprint("https://shop.test/products/", i)
			}
			for _, i := range random.Perm(userCount)[:userCount*10/100] {
				users[i].address = fmt.Sprint("203.0.113.", random.IntN(250))
			}
			failing.Store(true)
			var hits int
			for i, user := range users {
				switch body, marker := fetchAccount(t, server, user.buildHeader(random)); {
				case body == user.session && strings.HasPrefix(marker, "last-good"):
					hits++
				case body != backendError:
					t.Fatalf("user %d with session %s received %q marked %q", i, user.session, body, marker)
				}
			}
			t.Logf("%d of %d users received their entry", hits, userCount)
			if hits < minHits {
				t.Errorf("expected at least %d", minHits)
			}
		})
	}
}

// startAccountServer responds with the session cookie's value, or fails while failing is true.
func startAccountServer(t *testing.T, lastGood string, failing *atomic.Bool) *httptest.Server {
	set, err := rules.Parse([]byte(`{edge: {trusted_proxies: [127.0.0.1, "::1", 192.0.2.0/24]},
		policies: {account: {inbound: /account, last_good: ` + lastGood + `}}}`))
	if err != nil {
		t.Fatal(err)
	}
	guard, err := seawall.New(set, seawall.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { guard.Close() })
	server := httptest.NewServer(httpmw.Middleware(guard)(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		session, err := req.Cookie("session")
		if err != nil || failing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = io.WriteString(w, backendError)
			return
		}
		_, _ = io.WriteString(w, session.Value)
	})))
	t.Cleanup(server.Close)
	return server
}

func fetchAccount(t *testing.T, server *httptest.Server, h http.Header) (body, marker string) {
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/account", nil)
	req.Header = h
	resp, err := server.Client().Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(data), resp.Header.Get(verdict.Header)
}

func TestAnalyticsCookieDoesNotPreventSharing(t *testing.T) {
	runWithNetworkAdapters(t, func(f *fixture) {
		f.omitCallerFunc = true
		f.start(`last_good: {shared: true}`)
		f.doCall(call{user: anonymous, header: header{"Cookie": "_ga=GA1.1.1.1"}})
		if f.name == connectClientDriver.name { // it cannot identify its connection, so shared needs public
			f.doCall(call{user: anonymous, header: header{"Cookie": "_ga=GA1.1.1.1"}, backend: failure}).assertNotCached()
			return
		}
		f.doCall(call{user: anonymous, addr: "192.0.2.9", header: header{"Cookie": "_ga=GA1.1.2.2"}, backend: failure}).assertCached("fresh")
		f.doCall(call{user: anonymous, backend: failure}).assertCached("fresh")

		f.doCall(call{item: "2", user: anonymous, header: header{"Cookie": "_ga=GA1.1.1.1; session=a"}})
		f.doCall(call{item: "2", user: anonymous, header: header{"Cookie": "_ga=GA1.1.1.1"}, backend: failure}).assertNotCached()
	})
}

func TestPerRequestHeadersDoNotChangeCacheKeyOfSession(t *testing.T) {
	runWithNetworkAdapters(t, func(f *fixture) {
		f.omitCallerFunc = true
		switch {
		case f.name == connectClientDriver.name: // it stores private entries only with by or Caller
			f.start(`last_good: {by: ["cookie:session"]}`)
		case f.is(grpcClient): // without by or Caller, it stores entries only under shared
			f.start(`last_good: {shared: true}`)
		default:
			f.start(`last_good: {}`)
		}
		for name, values := range map[string][2]string{
			"X-Timer": {"S1799000000.123456,VS0,VE1", "S1799000007.654321,VS0,VE3"},
			"Via":     {"1.1 0a1b2c.cloudfront.net (CloudFront)", "2.0 3d4e5f.cloudfront.net (CloudFront)"},
			"Baggage": {"sentry-trace_id=771a,sentry-sample_rand=0.12", "sentry-trace_id=90bc,sentry-sample_rand=0.87"},
		} {
			f.doCall(call{item: name, user: anonymous, header: header{"Cookie": "session=a", name: values[0]}})
			f.doCall(call{item: name, user: anonymous, header: header{"Cookie": "session=a", name: values[1]}, backend: failure}).assertCached("fresh")
			f.doCall(call{item: name, user: anonymous, header: header{"Cookie": "session=b", name: values[0]}, backend: failure}).assertNotCached()
		}
	})
}

func runWithNetworkAdapters(t *testing.T, check func(*fixture)) {
	behaviour{appliesTo: networked, check: check}.runWithDrivers(t)
}
