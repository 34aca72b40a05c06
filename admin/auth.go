package admin

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"maps"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	minTokenBytes = 16 // failed sign-ins are not rate limited, so a shorter token can be guessed
	maxNameRunes  = 64
	sessionTTL    = 12 * time.Hour
)

// Option specifies which requests a [Handler] admits. A request is admitted if any
// one of the options admits it.
type Option func(*authenticator)

// Token admits requests with the header "Authorization: Bearer secret", and browsers
// that have signed in with secret. Use a random secret, and the same one on every
// replica, so that a session is valid on all of them. To rotate it, pass two Token
// options. Whitespace around secret is ignored. A secret shorter than 16 bytes
// admits no one, and [Handler] logs an error.
func Token(secret string) Option {
	return func(a *authenticator) {
		if len(strings.TrimSpace(secret)) < minTokenBytes {
			a.hasShortToken = true
			return
		}
		a.tokens = append(a.tokens, hashToken(secret))
	}
}

// Authorize admits the requests that check accepts, such as those from a single
// sign-on proxy. name, which may be empty, is recorded with the operator's
// overrides. Cross-site requests are rejected before check is called.
func Authorize(check func(r *http.Request) (name string, ok bool)) Option {
	return func(a *authenticator) {
		if check != nil {
			a.checks = append(a.checks, check)
		}
	}
}

// authenticator identifies operators. The zero value admits no one.
type authenticator struct {
	tokens        []tokenHash
	checks        []func(*http.Request) (string, bool)
	hasShortToken bool

	mu sync.Mutex
	// revokedSessions maps the ID of each signed-out session to its expiry. Only
	// authenticated requests add entries.
	revokedSessions map[string]time.Time
}

// operator is an authenticated user.
type operator struct {
	Name       string
	HasSession bool
}

func (a *authenticator) authenticateRequest(r *http.Request) (operator, bool) {
	for _, check := range a.checks {
		if name, ok := check(r); ok {
			return operator{Name: name}, true
		}
	}
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		if _, ok := a.findToken(secret); ok {
			return operator{}, true
		}
	}
	if sessions := a.findSessions(r); len(sessions) > 0 {
		return operator{Name: sessions[0].name, HasSession: true}, true
	}
	return operator{}, false
}

func (a *authenticator) findToken(secret string) (tokenHash, bool) {
	candidate := hashToken(secret)
	for _, token := range a.tokens {
		if subtle.ConstantTimeCompare(token[:], candidate[:]) == 1 {
			return token, true
		}
	}
	return tokenHash{}, false
}

// findSessions returns the valid sessions among the cookies of r.
func (a *authenticator) findSessions(r *http.Request) (sessions []session) {
	for _, token := range a.tokens {
		for _, cookie := range r.CookiesNamed(token.cookieName()) {
			if s, ok := token.verifySession(cookie.Value); ok && time.Now().Before(s.expiry) && !a.isRevoked(s) {
				sessions = append(sessions, s)
			}
		}
	}
	return sessions
}

func (a *authenticator) isRevoked(s session) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, revoked := a.revokedSessions[s.id]
	return revoked
}

func (a *authenticator) revokeSession(s session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.revokedSessions == nil {
		a.revokedSessions = make(map[string]time.Time)
	}
	maps.DeleteFunc(a.revokedSessions, func(_ string, expiry time.Time) bool { return time.Now().After(expiry) })
	a.revokedSessions[s.id] = s.expiry
}

// session is a signed-in browser. It is stored only in a cookie that is signed with
// the token, so that any replica with the same token can verify it.
type session struct {
	id, name string
	expiry   time.Time
}

// tokenHash is the hash of a secret, so that a comparison does not leak the secret's length.
type tokenHash [sha256.Size]byte

func hashToken(secret string) tokenHash { return sha256.Sum256([]byte(strings.TrimSpace(secret))) }

func (t tokenHash) computeMAC(text string) string {
	mac := hmac.New(sha256.New, t[:])
	mac.Write([]byte(text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// cookieName differs between tokens. Cookies ignore ports, so two services on one
// host would otherwise overwrite each other's cookie.
func (t tokenHash) cookieName() string { return "seawall_" + t.computeMAC("cookie")[:6] }

// signSession encodes s as ID.EXPIRY.NAME.SIGNATURE.
func (t tokenHash) signSession(s session) string {
	payload := s.id + "." + strconv.FormatInt(s.expiry.Unix(), 10) + "." + base64.RawURLEncoding.EncodeToString([]byte(s.name))
	return payload + "." + t.computeMAC(payload)
}

func (t tokenHash) verifySession(value string) (session, bool) {
	parts := strings.SplitN(value, ".", 4)
	if len(parts) != 4 || !hmac.Equal([]byte(parts[3]), []byte(t.computeMAC(strings.Join(parts[:3], ".")))) {
		return session{}, false
	}
	expiry, expiryErr := strconv.ParseInt(parts[1], 10, 64)
	name, nameErr := base64.RawURLEncoding.DecodeString(parts[2])
	return session{id: parts[0], name: string(name), expiry: time.Unix(expiry, 0)}, expiryErr == nil && nameErr == nil
}

// newCookie sets no Path, so that the browser scopes the cookie to the page's
// directory, which a proxy may rewrite. SameSite=Lax lets links in alerts work.
func (t tokenHash) newCookie(r *http.Request) *http.Cookie {
	return &http.Cookie{
		Name:     t.cookieName(),
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
		Secure:   r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	}
}

// signInView is the data of the unauthenticated page. It contains nothing about the Guard.
type signInView struct{ NoTokenConfigured, InvalidToken bool }

func (h *handler) serveUnauthenticated(w http.ResponseWriter, r *http.Request) {
	switch {
	case len(h.auth.tokens) == 0:
		h.renderTemplate(w, http.StatusForbidden, "signin", signInView{NoTokenConfigured: true})
	case r.Method == http.MethodPost && r.ParseForm() == nil && r.PostForm.Has("token"):
		h.signIn(w, r)
	default:
		h.renderSignInForm(w, signInView{})
	}
}

func (h *handler) renderSignInForm(w http.ResponseWriter, view signInView) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="seawall"`)
	h.renderTemplate(w, http.StatusUnauthorized, "signin", view)
}

func (h *handler) signIn(w http.ResponseWriter, r *http.Request) {
	token, ok := h.auth.findToken(r.PostForm.Get("token"))
	if !ok {
		h.renderSignInForm(w, signInView{InvalidToken: true})
		return
	}
	s := session{id: rand.Text(), name: normalizeName(r.PostForm.Get("operator")), expiry: time.Now().Add(sessionTTL)}
	cookie := token.newCookie(r)
	cookie.Value, cookie.MaxAge = token.signSession(s), int(sessionTTL/time.Second)
	http.SetCookie(w, cookie)
	redirectToPage(w, r)
}

func (h *handler) signOut(w http.ResponseWriter, r *http.Request) {
	for _, s := range h.auth.findSessions(r) {
		h.auth.revokeSession(s)
	}
	// A sign-in at /ops/seawall, without a trailing slash, scopes the cookie to /ops.
	requestPath, _, _ := strings.Cut(r.RequestURI, "?")
	for _, cookiePath := range []string{"", path.Dir(path.Clean("/" + requestPath))} {
		for _, token := range h.auth.tokens {
			cookie := token.newCookie(r)
			cookie.Path, cookie.MaxAge = cookiePath, -1
			http.SetCookie(w, cookie)
		}
	}
	redirectToPage(w, r)
}

// normalizeName collapses the whitespace in name, and truncates it to maxNameRunes.
func normalizeName(name string) string {
	runes := []rune(strings.Join(strings.Fields(name), " "))
	return string(runes[:min(len(runes), maxNameRunes)])
}
