package httpmw

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/verdict"
)

// Transport guards the requests that a client sends through base. It applies the policy
// with the most specific outbound pattern, or the policy of [Only]. A nil base is
// http.DefaultTransport. A rejection is a [*seawall.Refusal], never a response.
//
// Cache entries that are not shared belong to the transport that received them,
// since base may have credentials of its own. Create one transport and reuse it.
func Transport(g *seawall.Guard, base http.RoundTripper, opts ...Option) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	cfg := newConfig(opts)
	return &transport{cfg, g.Outbound(cfg.policyName), base}
}

type transport struct {
	config   *config
	endpoint *seawall.Endpoint
	base     http.RoundTripper
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL == nil || isHealthCheck(r, r.URL.Path) {
		return t.base.RoundTrip(r)
	}
	c := &clientCall{config: t.config, request: r, base: t.base}
	method := c.getMethod()
	resp, _, err := t.endpoint.Execute(r.Context(), &adapter.Request{
		Method: method, Host: getHostPort(r.URL), Path: cmp.Or(r.URL.EscapedPath(), "/"), Query: r.URL.RawQuery,
		IsRead: c.isRead(), IsRPC: parseRPCRequest(r) != nil, MayStream: true,
		IsIdempotent: method == http.MethodPut || method == http.MethodDelete || method == http.MethodOptions || method == http.MethodTrace,
	}, adapter.Handler[*http.Response](c))
	if !c.isBodySent && r.Body != nil {
		_ = cmp.Or(c.body, r.Body).Close() // a RoundTripper must always close it
	}
	return resp, err
}

// CloseIdleConnections is what http.Client.CloseIdleConnections calls.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

func getHostPort(u *url.URL) string {
	switch {
	case u.Port() != "":
		return u.Host
	case u.Scheme == "https":
		return net.JoinHostPort(u.Hostname(), "443")
	}
	return net.JoinHostPort(u.Hostname(), "80")
}

// clientCall is the [adapter.Handler] of one outbound request. The state of each attempt is in its [responseBody].
type clientCall struct {
	call
	base       http.RoundTripper
	isBodySent bool // base has received the latest body, and will close it
	// keyedURL is taken with the cache key, since base may modify the request's URL.
	keyedURL credentialFields
}

// credentialFields holds the parts of a URL that could contain a credential. A load balancer changes only the host.
type credentialFields struct{ path, query, user string }

func getCredentialFields(u *url.URL) credentialFields {
	return credentialFields{u.Path, u.RawQuery, u.User.String()}
}

// appendRequestFields appends the header of r, with any credentials in its URL.
func appendRequestFields(fields adapter.Fields, r *http.Request) adapter.Fields {
	fields = fields.AppendMap(r.Header)
	if r.URL != nil && r.URL.User != nil && r.Header["Authorization"] == nil {
		fields = append(fields, adapter.Field{Name: "Authorization", Value: r.URL.User.String()})
	}
	return fields
}

func (c *clientCall) BuildCacheKey(key *adapter.CacheKey) bool {
	r := c.request
	key.Variant, key.Header, c.keyedURL = r.URL.Scheme, appendRequestFields(key.Header, r), getCredentialFields(r.URL)
	if r.Host != "" && r.Host != r.URL.Host || r.URL.Opaque != "" {
		key.Variant += " " + strconv.Quote(r.Host) + strconv.Quote(r.URL.Opaque)
	}
	return c.completeCacheKey(key, c.hasBody(), true)
}

// CanReplay opens the next body in advance, so that the caller still gets the
// failed response if GetBody fails. RoundTrip closes a body that is never sent.
func (c *clientCall) CanReplay() bool {
	if c.isBodySent && c.hasBody() && c.request.GetBody != nil {
		if body, err := c.request.GetBody(); err == nil {
			c.body, c.isBodySent = body, false
		}
	}
	return !c.isBodySent || !c.hasBody()
}

func (c *clientCall) SendRequest(ctx context.Context, attempt adapter.Attempt) (resp *http.Response, result adapter.Result) {
	r, info := c.request, attempt.Info()
	if c.isBodySent = true; info.IsExempt {
		resp, result.Err = c.base.RoundTrip(r)
		return resp, result
	}
	var cancel context.CancelFunc
	if _, isStandard := c.base.(*http.Transport); isStandard && info.IsCacheable {
		ctx, cancel = context.WithCancel(ctx) // for drainAndClose
		defer func() {
			if !result.IsPending {
				cancel()
			}
		}()
	}
	// A body with GetBody is in memory, so it is neither slow nor failing.
	isUpload := c.hasBody() && r.GetBody == nil
	if info.HasDerivedContext || cancel != nil || isUpload || c.body != nil {
		r = r.WithContext(ctx)
		r.Body = cmp.Or(c.body, r.Body)
	}
	var upload *requestBody
	if isUpload {
		upload = &requestBody{ReadCloser: r.Body, attempt: attempt}
		r.Body = upload
	}

	resp, err := c.base.RoundTrip(r)
	if err != nil || resp == nil {
		if c.classify(&result, 0, err); upload.hasFailed() || hasInvalidField(r.Header) {
			result.SetOutcome(verdict.Neutral)
		}
		if isPermanentError(err) {
			result.RetryAfter = -1
		}
		return nil, result
	}
	body := &responseBody{call: &c.call, attempt: attempt, resp: resp, cancel: cancel, isCacheable: info.IsCacheable}
	if result = c.handleResponse(r, body, info.ExpectsStream); result.IsPending {
		resp.Body = body.wrapSource(result.Outcome)
	}
	if resp.Request == r {
		resp.Request = c.request
	}
	return resp, result
}

// handleResponse classifies the response to sent, and sets the scanner and the recorder of its body.
func (c *clientCall) handleResponse(sent *http.Request, body *responseBody, expectsStream bool) (result adapter.Result) {
	resp := body.resp
	result.IsPending = resp.Body != nil && resp.Body != http.NoBody
	contentType := getFirst(resp.Header, "Content-Type")
	p, status := detectProtocol(contentType), resp.StatusCode
	var bodyPrefix []byte
	if c.needsBodyPrefix(status, p) && result.IsPending && !expectsStream && !isStream(status, contentType) {
		bodyPrefix = peekBody(resp, p.getPrefixSize())
	}
	status, body.scanner = inspectResponse(status, p, resp.Header, bodyPrefix)
	c.classifyResponse(&result, status, resp.Header, bodyPrefix, body.scanner == nil, body.isCacheable)
	switch {
	case result.IsFailed():
		result.RetryAfter = parseRetryAfter(getFirst(resp.Header, "Retry-After"))
	case isStream(status, contentType), expectsStream && result.Outcome == verdict.Success:
		body.isStream = true
		body.attempt.BeginStream()
	case body.isCacheable && c.isStorable(status):
		head := adapter.ResponseHead{Status: status, Size: resp.ContentLength}
		c.describeInnerCredentials(&head, sent, resp)
		body.recorder = recordResponse(body.attempt, &result, head, resp.Header, nil)
	}
	return result
}

// describeInnerCredentials sets the fields of head for the credentials that base may have added to sent.
func (c *clientCall) describeInnerCredentials(head *adapter.ResponseHead, sent *http.Request, resp *http.Response) {
	final := cmp.Or(resp.Request, sent)
	if _, isStandard := c.base.(*http.Transport); !isStandard || final != sent {
		head.HasInnerCredentials = final.URL != nil && getCredentialFields(final.URL) != c.keyedURL
		head.SentHeader = appendRequestFields(make(adapter.Fields, 0, len(final.Header)), final)
	}
	if resp.TLS == nil { // a custom TLS dialer or a wrapping RoundTripper may hide the connection's state
		head.HasClientCertificate = sent.URL.Scheme == "https" || final.URL != nil && final.URL.Scheme == "https"
	} else { // a resumed session has the identity of its first handshake, but does not report it
		head.HasClientCertificate = len(resp.TLS.LocalCertificate) > 0 || resp.TLS.DidResume
	}
}

func (c *clientCall) DiscardResponse(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close() // net/http drains a short body, and reuses its connection
	}
}

func (c *clientCall) DecodeFallback(f adapter.Fallback) (*http.Response, error) {
	if err := validateFallback(&f, parseRPCRequest(c.request)); err != nil {
		return nil, err
	}
	resp := &http.Response{Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: make(http.Header), Body: http.NoBody, Request: c.request}
	resp.StatusCode = setFallbackHeader(resp.Header, &f)
	resp.Status = strconv.Itoa(resp.StatusCode) + " " + http.StatusText(resp.StatusCode)
	if len(f.Body) > 0 && c.isBodyAllowed(resp.StatusCode) {
		resp.Body = io.NopCloser(bytes.NewReader(f.Body))
	}
	if len(f.Trailer) == 0 {
		resp.ContentLength, resp.Header["Content-Length"] = int64(len(f.Body)), []string{strconv.Itoa(len(f.Body))}
	} else { // a proxy could not send trailers after a body with a length
		resp.ContentLength, resp.Trailer = -1, make(http.Header)
		setFields(resp.Trailer, f.Trailer)
		delete(resp.Header, "Content-Length")
	}
	return resp, nil
}

// hasInvalidField reports whether net/http rejects h without sending it. One end
// user's invalid text in a header could otherwise open the breaker for everyone.
func hasInvalidField(h http.Header) bool {
	hasControlCharacter := func(value string) bool {
		return strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
	}
	for name, values := range h {
		if !pattern.IsToken(name) || slices.ContainsFunc(values, hasControlCharacter) {
			return true
		}
	}
	return false
}

// isPermanentError reports whether another attempt would fail with err too: either side rejects
// the other's certificate, the server does not speak TLS, or the host name does not exist.
func isPermanentError(err error) bool {
	if dnsErr, isDNSError := errors.AsType[*net.DNSError](err); isDNSError {
		return dnsErr.IsNotFound
	}
	if alert, isOpError := errors.AsType[*net.OpError](err); isOpError && alert.Op == "remote error" {
		return strings.Contains(alert.Error(), "certificate") // crypto/tls exports no type for a peer's alert
	}
	return hasErrorType[*tls.CertificateVerificationError](err) || hasErrorType[tls.RecordHeaderError](err) ||
		hasErrorType[x509.UnknownAuthorityError](err) || hasErrorType[x509.HostnameError](err) || hasErrorType[x509.CertificateInvalidError](err)
}

func hasErrorType[E error](err error) bool {
	_, isFound := errors.AsType[E](err)
	return isFound
}

// parseRetryAfter returns a positive delay, or zero if value is neither seconds nor a date.
func parseRetryAfter(value string) time.Duration {
	if value == "" {
		return 0
	}
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && strings.Trim(value, "0123456789.") == "" {
		return max(time.Duration(min(seconds, math.MaxInt32)*float64(time.Second)), time.Nanosecond)
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(time.Until(date), time.Nanosecond)
	}
	return 0
}
