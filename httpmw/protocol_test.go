package httpmw_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func encodeFrame(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

func compressText(content string) string {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	fmt.Fprint(writer, content)
	writer.Close()
	return buffer.String()
}

func (s *fixture) callRPC(handler http.HandlerFunc, path, contentType string, fields ...string) response {
	s.Helper()
	s.setHandler(handler)
	return s.do(s.newRequest("POST", path, strings.NewReader("request"), append(fields, "Content-Type: "+contentType)...))
}

func TestStatusAtEndOfResponseIsClassified(t *testing.T) {
	message := encodeFrame(0, encodeFrame(0x80, "grpc-status: 13\r\n")) + encodeFrame(0, "")
	toBase64 := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	webTrailers := func(code int) string { return encodeFrame(0x80, fmt.Sprintf("a: b\r\ngrpc-status: %d\r\n", code)) }
	connectEnd := map[int]string{0: `{}`, 5: `{"error":{"code":"not_found"}}`, 14: `{"error":{"code":"unavailable"}}`}
	for contentType, encodeBody := range map[string]func(code int) string{
		"application/grpc":           func(int) string { return message },
		"application/grpc-web+proto": func(code int) string { return message + webTrailers(code) },
		"application/grpc-web-text":  func(code int) string { return toBase64(message) + toBase64(webTrailers(code)) },
		"application/connect+json":   func(code int) string { return message + encodeFrame(2, connectEnd[code]) },
		"application/connect+proto":  func(code int) string { return message + encodeFrame(3, compressText(connectEnd[code])) },
	} {
		endWith := func(code int) http.HandlerFunc {
			return func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", contentType)
				w.Header().Set("X-Code", fmt.Sprint(code))
				for _, c := range []byte(encodeBody(code)) {
					_, _ = w.Write([]byte{c}) // the body is checked
					flush(w)
				}
				if contentType == "application/grpc" {
					w.Header().Set(http.TrailerPrefix+"Grpc-Status", fmt.Sprint(code))
				}
			}
		}
		t.Run(contentType, func(t *testing.T) {
			runOnSockets(t, bothAdapters, func(s *fixture) {
				s.start(`read_only: true, last_good: {}, breaker: {}`)
				s.callRPC(endWith(0), "/a.B/C", contentType).assertResponse(200, encodeBody(0))
				s.callRPC(endWith(14), "/a.B/C", contentType).assertResponse(200, encodeBody(14))
				s.assertBreakerCounts(2, 1)
				trailersOnly := respondOK("", "Content-Type: "+contentType, "Grpc-Status: 14")
				s.callRPC(trailersOnly, "/a.B/C", contentType).assertLastGood(encodeBody(0)).assertField("X-Code", "0")
				s.callRPC(endWith(5), "/a.B/C", contentType)
				s.callRPC(failingHandler, "/a.B/C", contentType).assertNoFallback()
				s.callRPC(respondOK(toBase64(message), "Content-Type: "+contentType), "/a.B/C", contentType) // no status at all
				s.assertBreakerCounts(6, 4)
			})
		})
	}
}

func TestRejectionUsesFormatOfRequestProtocol(t *testing.T) {
	const connectError = `{"code":"resource_exhausted","message":"100% busy"}`
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`limits: {quota: 1/720h}, message: "100% busy"`)
		s.get(respondOK("good"), "/")
		for _, contentType := range []string{"application/grpc", "application/grpc-web+proto", "application/grpc-web-text"} {
			s.callRPC(failingHandler, "/a.B/C", contentType).assertResponse(200, "").assertField("Content-Type", contentType).
				assertField("Grpc-Status", "8").assertField("Grpc-Message", "100%25%20busy").assertField("Grpc-Retry-Pushback-Ms", "2147483647")
		}
		s.callRPC(failingHandler, "/a.B/C", "application/grpc", "Grpc-Timeout: 5S").assertField("Grpc-Retry-Pushback-Ms", "-1")
		s.callRPC(failingHandler, "/a.B/C", "application/connect+proto").assertResponse(200, encodeFrame(2, `{"error":`+connectError+`}`))
		s.callRPC(failingHandler, "/a.B/C", "application/proto").assertResponse(429, connectError).assertField("Content-Type", "application/json")
		s.callRPC(failingHandler, "/a.B/C", "application/json", "Connect-Protocol-Version: 1").assertResponse(429, connectError)
		s.get(failingHandler, "/a.B/C?connect=v1&encoding=json").assertResponse(429, connectError)
	})
}

func TestJSONDefaultIsNotServedToGRPCClient(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`read_only: true, default: {body: "{}"}`)
		s.callRPC(failingHandler, "/a.B/C", "application/grpc").assertNoFallback()
		s.callRPC(failingHandler, "/a.B/C", "application/json", "Connect-Protocol-Version: 1").assertMarked(200, "{}", "default; cause=failure")
	})
}

func TestGRPCHealthCheckIsExempt(t *testing.T) {
	const path = "/grpc.health.v1.Health/Check"
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`limits: {quota: 1/h}`)
		s.get(respondOK("good"), "/")
		s.callRPC(respondOK("serving"), path, "application/grpc").assertResponse(200, "serving")
		assertEqual(s, "exempt without gRPC's content type", s.callRPC(respondOK("serving"), path, "text/plain").body == "serving", false)
	})
}

func TestGraphQLErrorsWithoutDataAreFailures(t *testing.T) {
	const (
		contentType = "Content-Type: application/graphql-response+json; charset=utf-8"
		failure     = `{"errors":[{"message":"down"}]}`
		partial     = `{"errors":[{"message":"down"}],"data":{"a":1}}`
	)
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}, breaker: {}`)
		s.get(respondOK(failure, contentType), "/").assertResponse(200, failure)
		s.assertBreakerCounts(1, 1)
		s.get(respondOK(partial, contentType), "/").assertResponse(200, partial)
		s.get(respondOK(failure, contentType), "/").assertLastGood(partial)
		s.get(respondOK(failure, contentType, "Cache-Control: no-store"), "/").assertLastGood(partial)
		s.get(respondOK(compressText(failure), contentType, "Content-Encoding: gzip"), "/").assertLastGood(partial)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			respondOK(`{"data":null,`, contentType)(w, r)
			flush(w)
			fmt.Fprint(w, failure[1:])
		}, "/").assertLastGood(partial)

		large := `{"data":{"a":"` + strings.Repeat("x", 200<<10) + `"}}`
		s.get(respondOK(large, contentType), "/").assertResponse(200, large)
		s.get(failingHandler, "/").assertLastGood(large)
	})
}
