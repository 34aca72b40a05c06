// Package source reads rules from a file or a URL, and polls them for changes.
package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/rules"
)

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB", rules.MaxFileSize>>20)

// Source provides the content of a rules file.
type Source interface {
	// Read returns all of the content, or an error if there is more than
	// [rules.MaxFileSize] of it.
	Read(ctx context.Context) ([]byte, error)
}

// Watch polls s at the given interval until ctx is done. It calls onChange, on the caller's
// goroutine, once for each change of the content (starting from initial), once for each new
// read error, and with the content when a read succeeds after an error.
//
// A change to a [File] is reported only after the content has been stable for 500ms and, where
// that is detectable, its writer has closed it. A truncated YAML file is often valid.
func Watch(ctx context.Context, s Source, initial []byte, interval time.Duration, onChange func(data []byte, err error)) {
	last := readResult{data: initial}
	poll := func() (readResult, bool) { return newReadResult(s.Read(ctx)), true }
	if f, ok := s.(file); ok {
		w := newWatcher(f, last)
		defer w.close()
		poll = func() (readResult, bool) { return w.pollFile(last) }
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if r, stable := poll(); stable && !r.equal(last) && ctx.Err() == nil {
			last = r
			onChange(bytes.Clone(r.data), r.err)
		}
	}
}

// readResult is the result of one Read.
type readResult struct {
	data []byte
	err  error
}

func newReadResult(data []byte, err error) readResult {
	if err != nil {
		return readResult{err: err}
	}
	return readResult{data: data}
}

// equal compares errors by their root cause, because the wrapping errors can differ on each
// attempt, for example in a connection's local port.
func (r readResult) equal(other readResult) bool {
	if r.err == nil || other.err == nil {
		return r.err == nil && other.err == nil && bytes.Equal(r.data, other.data)
	}
	return findRootCause(r.err).Error() == findRootCause(other.err).Error()
}

func findRootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// readAll reads r up to rules.MaxFileSize. size is the expected size, or -1 if unknown.
func readAll(r io.Reader, size int64) ([]byte, error) {
	if size > rules.MaxFileSize {
		return nil, errTooLarge
	}
	buf := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := buf.ReadFrom(io.LimitReader(r, rules.MaxFileSize+1)); err != nil {
		return nil, err
	}
	if buf.Len() > rules.MaxFileSize {
		return nil, errTooLarge
	}
	return buf.Bytes(), nil
}

// fetchTimeout bounds one request including its body, regardless of the client's timeout.
const fetchTimeout = 10 * time.Second

var errBadURL = errors.New("the rules URL is not a valid http or https URL")

// NewURL returns a Source for the body of a 200 response to a GET of rawURL, or for the content
// of a Nacos envelope in that body. After a response with an ETag, requests are conditional.
// If client is nil, it uses http.DefaultClient and closes the connection after each request.
//
// Its errors name only the scheme and host: any other part may be a credential.
func NewURL(rawURL string, client *http.Client) Source {
	return &urlSource{url: rawURL, client: client}
}

type urlSource struct {
	url    string
	client *http.Client
	cached atomic.Pointer[cachedResponse]
}

// cachedResponse is a body and the ETag that came with it.
type cachedResponse struct {
	etag string
	body []byte
}

func (r *urlSource) Read(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
	if err != nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return nil, errBadURL // a parse error quotes the URL
	}
	v, err := r.fetch(req)
	if err != nil {
		return nil, redactError(req.URL, err)
	}
	r.cached.Store(v)
	return bytes.Clone(v.body), nil
}

func (r *urlSource) fetch(req *http.Request) (*cachedResponse, error) {
	req.Close = r.client == nil
	req.Header.Set("Cache-Control", "no-cache")
	// Without a Referer, the client would send the full URL to the target of a redirect.
	req.Header.Set("Referer", req.URL.Scheme+"://"+req.URL.Host+"/")
	cached := r.cached.Load()
	conditional := cached != nil && cached.etag != ""
	if conditional {
		req.Header.Set("If-None-Match", cached.etag)
	}
	resp, err := cmp.Or(r.client, http.DefaultClient).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotModified && conditional {
		return cached, nil
	}
	body, err := readAll(resp.Body, resp.ContentLength)
	body, envelopeErr := unwrapEnvelope(body)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
		if envelopeErr != nil {
			err = fmt.Errorf("%w: %w", err, envelopeErr)
		}
	}
	return &cachedResponse{etag: resp.Header.Get("ETag"), body: body}, cmp.Or(err, envelopeErr)
}

// redactedError has a message that is safe to log.
type redactedError struct {
	message string
	cause   error
}

func (e *redactedError) Error() string { return e.message }
func (e *redactedError) Unwrap() error { return e.cause }

// redactError removes the URL that http.Client adds to its errors, and masks the parts of it
// that a transport or a redirect error may contain.
func redactError(u *url.URL, err error) error {
	for {
		wrapper, ok := errors.AsType[*url.Error](err)
		if !ok || wrapper.Err == nil {
			break
		}
		err = wrapper.Err
	}
	message := strings.ReplaceAll(err.Error(), u.String(), "...")
	if u.User != nil {
		message = strings.ReplaceAll(message, u.User.String()+"@", "...@")
	}
	if u.RawQuery != "" {
		message = strings.ReplaceAll(message, u.RawQuery, "...")
	}
	return &redactedError{message: fmt.Sprintf("GET %s://%s: %s", u.Scheme, u.Host, message), cause: err}
}
