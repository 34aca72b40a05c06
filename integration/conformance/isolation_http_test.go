package conformance

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/verdict"
)

var httpStacks = []stack{
	{name: "middleware", identifiesCaller: true, connect: func(run *isolationRun, guard *seawall.Guard) sendFunc {
		return run.connectMiddleware(guard, func(http.Header) {})
	}},
	{name: "middleware after deleted credentials", looksAnonymous: true, connect: func(run *isolationRun, guard *seawall.Guard) sendFunc {
		return run.connectMiddleware(guard, func(h http.Header) { h.Del("Authorization") })
	}},
	{name: "transports with client certificates", identifiesCaller: true, connect: (*isolationRun).connectCertificateTransports},
	{name: "transport over added credentials", connect: func(run *isolationRun, guard *seawall.Guard) sendFunc {
		base := run.startHTTPServer(func(w http.ResponseWriter, req *http.Request) { run.serveItem(w, req, req.Header.Get("Authorization")) })
		guarded := httpmw.Transport(guard, addAuthorization(base), run.getHTTPOptions()...)
		return func(r *isolationRequest) isolationResponse { return run.sendHTTP(guarded, "http", r) }
	}},
}

func (run *isolationRun) getHTTPOptions() []httpmw.Option {
	getRequestUser := func(req *http.Request) string { return getUser(req.Context()) }
	if run.identity == identityCaller {
		return []httpmw.Option{httpmw.Caller(getRequestUser)}
	}
	return []httpmw.Option{httpmw.Key("user", getRequestUser)}
}

func (run *isolationRun) startHTTPServer(handler http.HandlerFunc) *http.Transport {
	server := httptest.NewServer(handler)
	run.Cleanup(server.Close)
	return run.newTransport(server)
}

// newTransport returns a transport that connects to server whatever the URL's host is.
func (run *isolationRun) newTransport(server *httptest.Server) *http.Transport {
	base := server.Client().Transport.(*http.Transport).Clone()
	base.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	run.Cleanup(base.CloseIdleConnections)
	return base
}

func addAuthorization(base http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", getUser(req.Context()))
		return base.RoundTrip(req)
	})
}

// connectMiddleware puts the middleware behind a wrapped ResponseWriter, and behind
// authentication that calls editHeader.
func (run *isolationRun) connectMiddleware(guard *seawall.Guard, editHeader func(http.Header)) sendFunc {
	var writers sync.Map // by request id
	guarded := httpmw.Middleware(guard, run.getHTTPOptions()...)(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		run.serveItem(w, req, getUser(req.Context()))
		if request := run.findRequest(req.Header.Get(idHeader)); request.action == actionOutlive {
			outer, _ := writers.Load(request.id)
			request.lateWork <- outer.(*blockingWriter).startBlockedWrite(w, request.formatContent(request.user))
		}
	}))
	base := run.startHTTPServer(func(w http.ResponseWriter, req *http.Request) {
		req = req.WithContext(withUser(req.Context(), req.Header.Get("Authorization")))
		editHeader(req.Header)
		outer := &blockingWriter{ResponseWriter: w, blocked: make(chan struct{}, 1), resume: make(chan struct{})}
		writers.Store(req.Header.Get(idHeader), outer)
		guarded.ServeHTTP(outer, req)
	})
	return func(r *isolationRequest) isolationResponse {
		return run.sendHTTP(addAuthorization(base), "http", r)
	}
}

// blockingWriter is a ResponseWriter wrapper that can simulate a client that has stopped reading.
type blockingWriter struct {
	http.ResponseWriter
	blocking        atomic.Bool
	blocked, resume chan struct{}
}

func (w *blockingWriter) Write(p []byte) (int, error) {
	if !w.blocking.Load() {
		return w.ResponseWriter.Write(p)
	}
	select {
	case w.blocked <- struct{}{}:
	default:
	}
	select {
	case <-w.resume:
	case <-time.After(10 * ms): // the middleware may wait for this Write
	}
	return len(p), nil
}

// startBlockedWrite returns once a goroutine's inner.Write is blocked in w.
// finishWrite resumes the goroutine, which then writes again.
func (w *blockingWriter) startBlockedWrite(inner http.ResponseWriter, content string) (finishWrite func()) {
	w.blocking.Store(true)
	var group sync.WaitGroup
	group.Go(func() {
		_, _ = inner.Write([]byte(strings.Repeat(content, 4<<10))) // more than the middleware buffers
		<-w.resume
		_, _ = io.WriteString(inner, content)
	})
	select {
	case <-w.blocked:
	case <-time.After(100 * ms):
	}
	return func() {
		close(w.resume)
		group.Wait()
	}
}

func (run *isolationRun) connectCertificateTransports(guard *seawall.Guard) sendFunc {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		run.serveItem(w, req, req.TLS.PeerCertificates[0].Subject.CommonName)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // spare connections close during their handshake
	server.StartTLS()
	run.Cleanup(server.Close)
	transports := make(map[string]http.RoundTripper)
	for _, user := range isolationUsers {
		base := run.newTransport(server)
		base.TLSClientConfig.Certificates = []tls.Certificate{run.createCertificate(user)}
		transports[user] = httpmw.Transport(guard, base, run.getHTTPOptions()...)
	}
	return func(r *isolationRequest) isolationResponse { return run.sendHTTP(transports[r.user], "https", r) }
}

func (run *isolationRun) createCertificate(user string) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: user}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		run.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func (run *isolationRun) serveItem(w http.ResponseWriter, req *http.Request, user string) {
	request := run.findRequest(req.Header.Get(idHeader))
	content := request.formatContent(user)
	w.Header().Set("Owner", content)
	if request.isPublic() {
		w.Header().Set("Cache-Control", "public")
	}
	switch request.action {
	case actionFail:
		w.WriteHeader(http.StatusServiceUnavailable)
	case actionNotFound:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, content)
		_ = http.NewResponseController(w).Flush()
		run.runLateWork()
		_, _ = io.WriteString(w, content)
	}
}

func (run *isolationRun) sendHTTP(rt http.RoundTripper, scheme string, request *isolationRequest) isolationResponse {
	req, _ := http.NewRequestWithContext(withUser(run.Context(), request.user), http.MethodGet, scheme+"://"+isolationHost+"/items/"+request.item, nil)
	req.Header = http.Header{idHeader: {request.id}, "X-App-Version": {"4.2"}}
	resp, err := rt.RoundTrip(req)
	if err != nil {
		run.Errorf("%+v: %v", *request, err)
		return isolationResponse{}
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // a truncated body is checked too
	if request.action == actionOutlive && len(request.lateWork) == 0 {
		request.lateWork <- func() {
			remainder, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			run.assertNoUserData("a closed body", string(remainder), request.user)
		}
	}
	return isolationResponse{string(body) + resp.Header.Get("Owner"), resp.Header.Get(verdict.Header)}
}
