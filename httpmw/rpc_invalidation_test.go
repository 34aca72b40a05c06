package httpmw_test

import (
	"io"
	"net/http"
	"testing"
)

func TestRPCWriteInvalidatesCallersEntriesOfService(t *testing.T) {
	const grpcWebReply = "\x00\x00\x00\x00\x00\x80\x00\x00\x00\x10grpc-status: 0\r\n"
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.startWithRules(`policies: {site: {inbound: /shop.Stock/Get, outbound: /shop.Stock/Get, read_only: true, last_good: {}}}`)
		for contentType, reply := range map[string]string{"application/json": "{}", "application/grpc-web+proto": grpcWebReply} {
			succeed := func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", contentType)
				_, _ = io.WriteString(w, reply)
			}
			newCall := func(handler http.HandlerFunc, path, user string) *http.Request {
				s.setHandler(handler)
				return s.newRequest("POST", path, nil, "Content-Type: "+contentType, "Connect-Protocol-Version: 1", "Authorization: "+user)
			}
			s.do(newCall(succeed, "/shop.Stock/Get", "ann"))
			s.do(newCall(succeed, "/shop.Stock/Get", "bob"))
			s.do(newCall(succeed, "/shop.Stock/Delete", "ann"))
			s.do(newCall(succeed, "/shop.Orders/Delete", "bob"))
			s.do(newCall(failingHandler, "/shop.Stock/Get", "ann")).assertNoFallback()
			s.do(newCall(failingHandler, "/shop.Stock/Get", "bob")).assertLastGood(reply)
		}
	})
}
