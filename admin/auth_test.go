package admin_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/admin"
)

const featureOffForm = "kind=feature&name=comment&value=off"

func TestUnauthenticatedRequestGetsOnlySignInForm(t *testing.T) {
	f := newFixture(t, shopRules)
	for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"} {
		for _, path := range []string{"/", "/?rules", "/?token=" + secret, "/api/snapshot", "/api/rules", "/api/overrides", "/page.css", "//a/../"} {
			for _, authorization := range []string{"", "Bearer", "Bearer wrong", "Bearer " + secret[1:], "Basic " + secret, secret} {
				w := sendRequest(f.handler, method, path, featureOffForm, "Authorization", authorization)
				body := w.Body.String()
				if w.Code != http.StatusUnauthorized || !strings.Contains(body, `type="password"`) || strings.Contains(body, "product") {
					t.Fatalf("%s %s with %q: status %d", method, path, authorization, w.Code)
				}
			}
		}
	}
	if actual := f.guard.Snapshot().Overrides; len(actual) != 0 {
		t.Errorf("an unauthenticated request created %v", actual)
	}
}

func TestHandlerWithoutTokenAdmitsNoOne(t *testing.T) {
	f := newFixture(t, shopRules)
	for name, opts := range map[string][]admin.Option{
		"no option": nil, "empty token": {admin.Token("")}, "blank token": {admin.Token(" \n")}, "nil check": {admin.Authorize(nil)},
	} {
		h := admin.Handler(f.guard, opts...)
		byHeader, byForm := sendRequest(h, "GET", "/", "", "Authorization", "Bearer "), sendRequest(h, "POST", "/", "token=")
		if byHeader.Code != http.StatusForbidden || byForm.Code != http.StatusForbidden {
			t.Errorf("%s: statuses %d and %d", name, byHeader.Code, byForm.Code)
		}
	}
}

// buildSessionCookie returns the Cookie header of a session signed with token.
func buildSessionCookie(token string) string {
	key := sha256.Sum256([]byte(token))
	signText := func(text string) string {
		mac := hmac.New(sha256.New, key[:])
		mac.Write([]byte(text))
		return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
	}
	payload := fmt.Sprintf("id.%d.", time.Now().Add(time.Hour).Unix())
	return "seawall_" + signText("cookie")[:6] + "=" + payload + "." + signText(payload)
}

func TestTokenUnder16BytesAdmitsNoOneAndIsLogged(t *testing.T) {
	for _, tc := range []struct {
		name     string
		token    string
		others   []admin.Option
		statuses [3]int // of a bearer token, the sign-in form and a cookie
		logCount int
	}{
		{"4 bytes", "qzqz", nil, [3]int{403, 403, 403}, 1},
		{"15 bytes", "only-15-bytes-x", nil, [3]int{403, 403, 403}, 1},
		{"padded with whitespace", "qzqz" + strings.Repeat(" ", 16), nil, [3]int{403, 403, 403}, 1},
		{"beside a valid token", "qzqz", []admin.Option{admin.Token(secret)}, [3]int{401, 401, 401}, 1},
		{"16 bytes", "exactly-16-bytes", nil, [3]int{200, 303, 200}, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t, shopRules)
			h := admin.Handler(f.guard, append(tc.others, admin.Token(tc.token))...)
			token := strings.TrimSpace(tc.token)
			statuses := [3]int{
				sendRequest(h, "GET", "/", "", "Authorization", "Bearer "+tc.token).Code,
				sendRequest(h, "POST", "/", "token="+url.QueryEscape(tc.token)).Code,
				sendRequest(h, "GET", "/", "", "Cookie", buildSessionCookie(token)).Code,
			}
			if statuses != tc.statuses {
				t.Errorf("statuses %v, expected %v", statuses, tc.statuses)
			}
			if log := f.log.String(); strings.Count(log, "shorter than 16 bytes") != tc.logCount || strings.Contains(log, token) {
				t.Errorf("log: %s", log)
			}
		})
	}
}

func TestRequestIsAdmittedByAnyOption(t *testing.T) {
	f := newFixture(t, shopRules)
	h := admin.Handler(f.guard, admin.Token("the-previous-token\n"), admin.Token("exactly-16-bytes"), admin.Authorize(func(r *http.Request) (string, bool) {
		return "ada", r.Header.Get("X-Staff") == "yes"
	}))
	for header, expected := range map[[2]string]int{
		{"Authorization", "Bearer the-previous-token"}: 200, {"Authorization", "bearer exactly-16-bytes"}: 200, {"X-Staff", "yes"}: 200, {"X-Staff", "no"}: 401,
	} {
		if actual := sendRequest(h, "GET", "/", "", header[:]...).Code; actual != expected {
			t.Errorf("%v: status %d, expected %d", header, actual, expected)
		}
	}
	sendRequest(h, "POST", "/api/overrides", `{"kind":"feature","name":"comment","value":"off","by":"someone else"}`, "X-Staff", "yes")
	if actual := f.guard.Snapshot().Overrides; len(actual) != 1 || actual[0].By != "ada" {
		t.Errorf("overrides %v, expected one by ada", actual)
	}
}

func TestInvalidTokenCreatesNoSession(t *testing.T) {
	w := sendRequest(newFixture(t, shopRules).handler, "POST", "/", "token=wrong")
	if w.Code != http.StatusUnauthorized || len(w.Result().Cookies()) != 0 || !strings.Contains(w.Body.String(), "Invalid token") {
		t.Errorf("status %d, headers %v", w.Code, w.Header())
	}
}

func TestSessionCookieHasSecurityAttributesAndIsNotToken(t *testing.T) {
	f := newFixture(t, shopRules)
	for origin, secure := range map[string]bool{"http://example.com": false, "https://example.com": true} {
		c := sendRequest(f.handler, "POST", "/", "token="+secret, "Origin", origin).Result().Cookies()[0]
		if !c.HttpOnly || c.SameSite != http.SameSiteLaxMode || c.Secure != secure || strings.Contains(c.String(), secret) {
			t.Errorf("from %s: %s", origin, c)
		}
		if actual := sendRequest(f.handler, "GET", "/", "", "Authorization", "Bearer "+c.Value).Code; actual != http.StatusUnauthorized {
			t.Errorf("the cookie as a token: status %d", actual)
		}
	}
}

func TestSessionIsValidOnReplicasWithSameTokenUntilExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "{}")
		cookie := f.signIn("token=" + secret)
		getStatus := func(token string) int {
			return sendRequest(admin.Handler(f.guard, admin.Token(token)), "GET", "/", "", "Cookie", cookie).Code
		}
		if same, other := getStatus(secret), getStatus("another-valid-token"); same != 200 || other != 401 {
			t.Errorf("status %d with the same token and %d with another", same, other)
		}
		time.Sleep(12 * time.Hour)
		if actual := getStatus(secret); actual != 401 {
			t.Errorf("after 12 hours: status %d", actual)
		}
	})
}

func TestModifiedSessionCookieIsRejected(t *testing.T) {
	f := newFixture(t, shopRules)
	cookie := f.signIn("operator=ada&token=" + secret)
	for i := range cookie {
		altered := []byte(cookie)
		altered[i] ^= 1
		if actual := sendRequest(f.handler, "GET", "/api/overrides", "", "Cookie", string(altered)).Code; actual != http.StatusUnauthorized {
			t.Fatalf("%s: status %d", altered, actual)
		}
	}
}

func TestSignOutRevokesOnlyThatSession(t *testing.T) {
	f := newFixture(t, shopRules)
	revokedCookie, activeCookie := f.signIn("token="+secret), f.signIn("token="+secret)
	sendRequest(f.handler, "POST", "/", "signout=yes", "Cookie", revokedCookie)
	revoked, active := sendRequest(f.handler, "GET", "/", "", "Cookie", revokedCookie), sendRequest(f.handler, "GET", "/", "", "Cookie", activeCookie)
	if revoked.Code != 401 || active.Code != 200 {
		t.Errorf("statuses %d and %d", revoked.Code, active.Code)
	}
}

func TestCrossSiteRequestsChangeNothing(t *testing.T) {
	f := newFixture(t, shopRules)
	cookie := f.signIn("token=" + secret)
	for _, from := range [][2]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://elsewhere.example"}} {
		for _, req := range [][2]string{
			{"/", featureOffForm}, {"/", "signout=yes"}, {"/", "token=" + secret},
			{"/api/overrides", `{"kind":"feature","name":"comment","value":"off"}`},
		} {
			if actual := sendRequest(f.handler, "POST", req[0], req[1], "Cookie", cookie, from[0], from[1]).Code; actual != http.StatusForbidden {
				t.Errorf("%v from %v: status %d", req, from, actual)
			}
		}
	}
	link := sendRequest(f.handler, "GET", "/?"+featureOffForm+"&signout=yes", "", "Cookie", cookie, "Sec-Fetch-Site", "cross-site")
	if actual := f.guard.Snapshot().Overrides; link.Code != 200 || len(actual) != 0 {
		t.Errorf("a link returned status %d and created %v", link.Code, actual)
	}
}
