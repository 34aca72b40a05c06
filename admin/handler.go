package admin

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/seawall-go/seawall"
)

// maxBodyBytes limits request bodies. The largest valid one is an override.
const maxBodyBytes = 16 << 10

var (
	//go:embed web/*.html
	templateFiles embed.FS
	//go:embed web/page.css
	styleFile string
	//go:embed web/page.js
	scriptFile string
)

type handler struct {
	guard                 *seawall.Guard
	auth                  authenticator
	crossOrigin           http.CrossOriginProtection
	templates             *template.Template
	contentSecurityPolicy string
	hostname              string
}

// Handler returns the admin page and API of g. It works under any path prefix,
// stripped or not. Without options it admits no one.
func Handler(g *seawall.Guard, opts ...Option) http.Handler {
	// The style and script are inline and allowed by hash, so that the sign-in form
	// needs no unauthenticated path. Browsers hash them without the carriage returns
	// of a Windows checkout.
	style, script := strings.ReplaceAll(styleFile, "\r", ""), strings.ReplaceAll(scriptFile, "\r", "")
	h := &handler{
		guard:     g,
		templates: template.Must(template.New("").Funcs(newTemplateFuncs(style, script)).ParseFS(templateFiles, "web/*.html")),
		contentSecurityPolicy: "default-src 'none'; style-src " + formatHashSource(style) + "; script-src " + formatHashSource(script) +
			"; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	}
	h.hostname, _ = os.Hostname() // only a label that identifies the replica
	for _, opt := range opts {
		opt(&h.auth)
	}
	if h.auth.hasShortToken {
		g.Logger().Error("seawall: the secret passed to admin.Token is shorter than 16 bytes, so it admits no one: " +
			"generate one with `openssl rand -hex 32`")
	}
	return h
}

func formatHashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.setSecurityHeaders(w.Header())
	if err := h.crossOrigin.Check(r); err != nil {
		http.Error(w, "Cross-site requests are rejected.", http.StatusForbidden)
		return
	}
	r = r.WithContext(r.Context()) // a shallow copy, because a handler must not modify its request
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)

	user, authenticated := h.auth.authenticateRequest(r)
	serveGet, servePost := h.matchRoute(r.URL.Path)
	switch {
	case !authenticated:
		h.serveUnauthenticated(w, r)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		serveGet(w, r, user)
	case r.Method == http.MethodPost && servePost != nil:
		servePost(w, r, user)
	default:
		allowedMethods := "GET, HEAD"
		if servePost != nil {
			allowedMethods += ", POST"
		}
		w.Header().Set("Allow", allowedMethods)
		writeError(w, http.StatusMethodNotAllowed, "method "+r.Method+" is not allowed: use "+allowedMethods)
	}
}

type routeFunc func(http.ResponseWriter, *http.Request, operator)

// matchRoute matches only the end of urlPath, because the prefix is unknown. For the
// same reason the page's links consist of a query. servePost is nil on a read-only route.
func (h *handler) matchRoute(urlPath string) (serveGet, servePost routeFunc) {
	directory, name := path.Split(path.Clean("/" + urlPath))
	if strings.HasSuffix(directory, "/api/") {
		switch name {
		case "snapshot":
			return h.getSnapshot, nil
		case "rules":
			return h.getRules, nil
		case "overrides":
			return h.getOverrides, h.postOverride
		}
	}
	return h.getPage, h.postForm
}

func (h *handler) setSecurityHeaders(header http.Header) {
	header.Set("Content-Security-Policy", h.contentSecurityPolicy)
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	// With no-referrer a form's Origin is null, which fails the cross-origin check over plain HTTP.
	header.Set("Referrer-Policy", "same-origin")
}

func (h *handler) renderTemplate(w http.ResponseWriter, status int, name string, view any) {
	var page bytes.Buffer
	err := h.templates.ExecuteTemplate(&page, name, view)
	writeResponse(w, status, "text/html; charset=utf-8", page.Bytes(), err)
}

// writeResponse sends body, or status 500 if encodeErr is not nil.
func writeResponse(w http.ResponseWriter, status int, contentType string, body []byte, encodeErr error) {
	if encodeErr != nil {
		http.Error(w, encodeErr.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) // an error means that the client has disconnected
}

// redirectToPage redirects a browser to the page from which it posted. http.Redirect
// would resolve the URL against a path whose prefix may have been stripped.
func redirectToPage(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Location", "?"+r.URL.Query().Encode())
	w.WriteHeader(http.StatusSeeOther)
}
