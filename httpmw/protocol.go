package httpmw

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/verdict"
)

// protocol is an application protocol over HTTP that has its own statuses or error format.
type protocol uint8

const (
	protocolHTTP protocol = iota
	protocolGraphQL
	protocolConnectUnary // its errors have HTTP statuses
	// These send HTTP 200 and put their status at the end of the response.
	protocolConnectStream
	protocolGRPC
	protocolGRPCWeb
	protocolGRPCWebText
)

// parseMediaType returns contentType in lower case, without parameters.
func parseMediaType(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

func detectProtocol(contentType string) protocol {
	if contentType == "" || contentType == "application/json" {
		return protocolHTTP
	}
	switch base, _, _ := strings.Cut(parseMediaType(contentType), "+"); base {
	case "application/graphql-response":
		return protocolGraphQL
	case "application/proto":
		return protocolConnectUnary
	case "application/connect":
		return protocolConnectStream
	case "application/grpc":
		return protocolGRPC
	case "application/grpc-web":
		return protocolGRPCWeb
	case "application/grpc-web-text":
		return protocolGRPCWebText
	}
	return protocolHTTP
}

// rpcRequest describes a gRPC, gRPC-Web or Connect request. It is copied from the header,
// which the handler may be modifying when the timeout's goroutine responds.
type rpcRequest struct {
	protocol             protocol
	contentType, timeout string
}

// parseRPCRequest returns nil for any other request.
func parseRPCRequest(r *http.Request) *rpcRequest {
	contentType := getFirst(r.Header, "Content-Type")
	p := detectProtocol(contentType)
	// A unary Connect call in JSON or by GET has no content type of its own.
	if p == protocolHTTP && (getFirst(r.Header, "Connect-Protocol-Version") != "" ||
		strings.Contains(r.URL.RawQuery, "connect=v1") && r.URL.Query().Get("connect") == "v1") {
		p = protocolConnectUnary
	}
	if p < protocolConnectUnary {
		return nil
	}
	return &rpcRequest{p, contentType, getFirst(r.Header, "Grpc-Timeout")}
}

func isHealthCheck(r *http.Request, path string) bool {
	return pattern.IsHealthCheck(path) && r.Method == http.MethodPost && parseRPCRequest(r) != nil
}

// canDecode reports whether the client can decode a body of contentType. r may be nil.
func (r *rpcRequest) canDecode(contentType string) bool {
	return r == nil || detectProtocol(r.contentType) == protocolHTTP || detectProtocol(contentType) == r.protocol
}

type connectError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// formatRejection writes the fields of refusal over h, and returns the rest of it.
// isFlushed is true if the header is sent before the response ends.
func (r *rpcRequest) formatRejection(h http.Header, refusal *verdict.Refusal, isFlushed bool) substitute {
	status := getRejectionStatus(refusal.Cause)
	code := slices.IndexFunc(rpcCodes, func(c rpcCode) bool { return c.status == status })
	rpcError := connectError{rpcCodes[code].name, cmp.Or(refusal.Message, refusal.Cause.String())}
	s := substitute{cause: refusal.Cause, status: http.StatusOK}
	h.Set("Content-Type", parseMediaType(r.contentType))
	switch r.protocol {
	case protocolConnectUnary:
		h.Set("Content-Type", "application/json")
		s.status = status
		s.body, _ = json.Marshal(rpcError) // strings cannot fail
	case protocolConnectStream:
		payload, _ := json.Marshal(map[string]connectError{"error": rpcError})
		s.body = append(binary.BigEndian.AppendUint32([]byte{flagEndStream}, uint32(len(payload))), payload...)
	default:
		fields := adapter.Fields{{Name: "Grpc-Status", Value: strconv.Itoa(code)}, {Name: "Grpc-Message", Value: url.PathEscape(rpcError.Message)}}
		if refusal.RetryAfter > 0 {
			fields = append(fields, adapter.Field{Name: "Grpc-Retry-Pushback-Ms", Value: r.formatPushback(refusal.RetryAfter)})
		}
		// Clients retry only a trailers-only response, but in gRPC its header must end the stream.
		if isFlushed && r.protocol == protocolGRPC {
			s.trailer = fields
		} else {
			setFields(h, fields)
		}
	}
	return s
}

var grpcTimeoutUnits = map[byte]string{'H': "h", 'M': "m", 'S': "s", 'm': "ms", 'u': "us", 'n': "ns"}

// formatPushback returns -1, which forbids a retry, if delay exceeds the request's timeout.
// The client would otherwise wait for its deadline and report that instead.
func (r *rpcRequest) formatPushback(delay time.Duration) string {
	if last := len(r.timeout) - 1; last >= 0 {
		if timeout, err := time.ParseDuration(r.timeout[:last] + grpcTimeoutUnits[r.timeout[last]]); err == nil && timeout < delay {
			return "-1"
		}
	}
	return strconv.FormatInt(min(int64((delay-1)/time.Millisecond)+1, math.MaxInt32), 10)
}

// A frame of gRPC-Web or Connect starts with one byte of flags and four of length.
const (
	frameHeaderSize = 5
	flagEndStream   = 0x02 // Connect
	flagTrailers    = 0x80 // gRPC-Web
)

type rpcCode struct {
	name   string // in Connect
	status int    // the equivalent in HTTP
}

// rpcCodes is indexed by gRPC status code.
var rpcCodes = []rpcCode{
	{"ok", 200}, {"canceled", 499}, {"unknown", 500}, {"invalid_argument", 400}, {"deadline_exceeded", 504},
	{"not_found", 404}, {"already_exists", 409}, {"permission_denied", 403}, {"resource_exhausted", 429},
	{"failed_precondition", 400}, {"aborted", 409}, {"out_of_range", 400}, {"unimplemented", 501},
	{"internal", 500}, {"unavailable", 503}, {"data_loss", 500}, {"unauthenticated", 401},
}

// convertCode returns the HTTP equivalent of a gRPC status code. An undefined code is UNKNOWN.
func convertCode(code int) int {
	if code < 0 || code >= len(rpcCodes) {
		return http.StatusInternalServerError
	}
	return rpcCodes[code].status
}

// parseGRPCStatus returns the HTTP equivalent of a grpc-status value, or 0 if value is empty.
func parseGRPCStatus(value string) int {
	if value == "" {
		return 0
	}
	code, err := strconv.Atoi(strings.TrimSpace(value))
	if err != nil {
		code = -1
	}
	return convertCode(code)
}

// getPrefixSize returns how many bytes of a body are enough to classify it.
func (p protocol) getPrefixSize() int {
	if p == protocolGraphQL {
		return maxBufferedBytes
	}
	return bodyPrefixBytes
}

// inspectResponse returns the HTTP status that a response is classified by. If the
// real status is still to come, it also returns a scanner for the response.
func inspectResponse(status int, p protocol, h http.Header, bodyPrefix []byte) (int, *statusScanner) {
	if status == http.StatusForbidden && getFirst(h, "Retry-After") != "" { // some APIs throttle this way
		return http.StatusTooManyRequests, nil
	}
	if status == http.StatusOK && p == protocolGraphQL {
		return inspectGraphQL(bodyPrefix), nil
	}
	if status != http.StatusOK || p < protocolConnectStream {
		return status, nil
	}
	if trailersOnly := parseGRPCStatus(getFirst(h, "Grpc-Status")); trailersOnly != 0 {
		return trailersOnly, nil
	}
	if encoding := getFirst(h, "Content-Encoding"); p != protocolGRPC && encoding != "" && encoding != "identity" {
		return status, nil // the frames cannot be read
	}
	return status, &statusScanner{protocol: p}
}

// statusScanner finds the status at the end of a gRPC, gRPC-Web or Connect response.
type statusScanner struct {
	protocol  protocol
	undecoded []byte // base64 text short of a whole quantum
	frame     []byte // the current frame's header, and the payload if it is the final frame
	remaining int64  // bytes of the current frame's payload that are still to come
}

// scan consumes the next bytes of the body. s may be nil.
func (s *statusScanner) scan(p []byte) {
	switch {
	case s == nil || s.protocol == protocolGRPC:
	case s.protocol == protocolGRPCWebText: // padding may end any quantum
		var decoded [3]byte
		for _, c := range p {
			if s.undecoded = append(s.undecoded, c); len(s.undecoded) == 4 {
				n, _ := base64.StdEncoding.Decode(decoded[:], s.undecoded) // invalid text leaves no status
				s.scanFrames(decoded[:n])
				s.undecoded = s.undecoded[:0]
			}
		}
	default:
		s.scanFrames(p)
	}
}

func (s *statusScanner) scanFrames(p []byte) {
	for len(p) > 0 {
		n := len(p)
		switch {
		case len(s.frame) < frameHeaderSize:
			n = min(n, frameHeaderSize-len(s.frame))
			if s.frame = append(s.frame, p[:n]...); len(s.frame) == frameHeaderSize {
				s.remaining = int64(binary.BigEndian.Uint32(s.frame[1:]))
			}
		case s.isFinalFrame():
			s.frame = append(s.frame, p[:min(n, maxBufferedBytes-len(s.frame))]...)
			s.remaining -= int64(n)
		case s.remaining == 0:
			n, s.frame = 0, s.frame[:0]
		default:
			n = int(min(int64(n), s.remaining))
			s.remaining -= int64(n)
		}
		p = p[n:]
	}
}

func (s *statusScanner) isFinalFrame() bool {
	return len(s.frame) >= frameHeaderSize && s.frame[0]&(flagEndStream|flagTrailers) != 0
}

// findStatus returns the HTTP equivalent of the status in the final frame or in
// trailer, or 0 if there is none so far.
func (s *statusScanner) findStatus(trailer adapter.Fields) int {
	if !s.isFinalFrame() || s.remaining > 0 {
		return parseGRPCStatus(trailer.Get("Grpc-Status"))
	}
	payload := decompress(s.frame[frameHeaderSize:])
	if s.protocol == protocolConnectStream {
		var end struct{ Error *connectError }
		if json.Unmarshal(payload, &end) == nil && end.Error != nil {
			return convertCode(slices.IndexFunc(rpcCodes, func(c rpcCode) bool { return c.name == end.Error.Code }))
		}
		return http.StatusOK
	}
	for line := range strings.Lines(string(payload)) {
		if name, value, _ := strings.Cut(line, ":"); strings.EqualFold(name, "grpc-status") {
			return parseGRPCStatus(value)
		}
	}
	return http.StatusOK // compressed with something other than gzip
}

// inspectGraphQL returns the HTTP status that a GraphQL 200 is classified by:
// 500 if body has errors and no data.
func inspectGraphQL(body []byte) int {
	var response struct {
		Data   *struct{}
		Errors []struct{}
	}
	body = decompress(body)
	if bytes.Contains(body, []byte(`"errors"`)) && json.Unmarshal(body, &response) == nil && response.Data == nil && len(response.Errors) > 0 {
		return http.StatusInternalServerError
	}
	return http.StatusOK
}

// decompress returns up to maxBufferedBytes bytes of data if it is gzip, and otherwise data itself.
func decompress(data []byte) []byte {
	if !bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		return data
	}
	if reader, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		data, _ = io.ReadAll(io.LimitReader(reader, maxBufferedBytes)) // a truncated text fails to parse
	}
	return data
}
