package conformance

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"connectrpc.com/connect"
	"github.com/golang-jwt/jwt/v5"
	"github.com/rs/cors"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/seawall-go/seawall/connectmw"
	"github.com/seawall-go/seawall/verdict"
)

var connectHandlerDriver = driver{
	name: "connect-handler", behavesLike: grpcServer,
	binding: `inbound: /conformance.Shop/`, itemKey: "field:value", target: grpcMethods[read],
	connect: func(f *fixture) func(*exchange) {
		recovery := connect.WithRecover(func(_ context.Context, _ connect.Spec, h http.Header, value any) (err error) {
			defer f.findExchange(h.Get(idHeader)).recoverPanic()
			err = connect.NewError(connect.CodeInternal, errors.New(backendPanic))
			panic(value)
		})
		guarded := f.newConnectMux(recovery, connect.WithInterceptors(f.newConnectInterceptor(f.hasCallerFunc)))
		stack := cors.AllowAll().Handler(requireGatewayToken(connectmw.RecordIdentity(guarded)))
		base := f.startPipeServer(func(w http.ResponseWriter, req *http.Request) {
			x := f.findExchange(req.Header.Get(idHeader))
			req = req.WithContext(x.withSpan(req.Context()))
			if req.RemoteAddr = x.getPeerAddr().String(); x.certificate != "" {
				req.TLS = new(x.buildTLSState())
			}
			stack.ServeHTTP(w, req)
		})
		token, err := jwt.New(jwt.SigningMethodHS256).SignedString(gatewayKey)
		if err != nil {
			f.Fatal(err)
		}
		return newConnectSender(roundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set(gatewayTokenHeader, token)
			return base.RoundTrip(req)
		}))
	},
}

var connectClientDriver = driver{
	name: "connect-client", behavesLike: grpcClient,
	binding: `outbound: /conformance.Shop/`, itemKey: "field:value", target: grpcMethods[read],
	connect: func(f *fixture) func(*exchange) {
		inner := connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
			return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
				f.findExchange(req.Header().Get(idHeader)).panicInClient()
				return next(ctx, req)
			}
		})
		guard := f.newConnectInterceptor(!f.omitCallerFunc, connectmw.ResponseType[text]())
		return newConnectSender(f.startPipeServer(f.newConnectMux().ServeHTTP), connect.WithInterceptors(guard, inner))
	},
}

// The JWT has a header of its own, since the behaviours choose the caller's credentials.
const gatewayTokenHeader = "X-Gateway-Token"

var gatewayKey = []byte("the gateway's signing key for tests")

func requireGatewayToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if _, err := jwt.Parse(req.Header.Get(gatewayTokenHeader), func(*jwt.Token) (any, error) { return gatewayKey, nil }); err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		}
		req.Header.Del(gatewayTokenHeader)
		next.ServeHTTP(w, req)
	})
}

func (f *fixture) newConnectInterceptor(hasCallerFunc bool, opts ...connectmw.Option) connect.Interceptor {
	find := func(req connectmw.Request) *exchange { return f.findExchange(req.Header.Get(idHeader)) }
	opts = append(opts, connectmw.Key("plan", func(_ context.Context, req connectmw.Request) string { return find(req).plan }))
	if hasCallerFunc {
		opts = append(opts, connectmw.Caller(func(_ context.Context, req connectmw.Request) string { return find(req).getCallerID() }))
	}
	if f.classify != nil {
		opts = append(opts, connectmw.Classify(func(_ context.Context, _ connectmw.Request, err error) verdict.Outcome {
			return f.classify(convertConnectError(err))
		}))
	}
	return connectmw.NewInterceptor(f.guard, opts...)
}

func convertConnectError(err error) int {
	if err == nil {
		return http.StatusOK
	}
	return convertCodeToStatus(status.Error(codes.Code(connect.CodeOf(err)), ""))
}

func (f *fixture) newConnectMux(opts ...connect.HandlerOption) http.Handler {
	serve := func(ctx context.Context, req *connect.Request[text], send func(string)) (*connect.Response[text], error) {
		a := f.findExchange(req.Header().Get(idHeader)).runBackend(ctx, send)
		if a.status == http.StatusOK {
			return connect.NewResponse(wrapperspb.String(a.body)), nil
		}
		err := connect.NewError(connect.Code(grpcCodes[a.status]), errors.New(a.body))
		if a.retryAfter > 0 {
			err.Meta().Set(pushback, strconv.FormatInt(a.retryAfter.Milliseconds(), 10))
		}
		return nil, err
	}
	mux := http.NewServeMux()
	for _, k := range []kind{read, idempotentWrite, write, healthCheck} {
		mux.Handle(grpcMethods[k], connect.NewUnaryHandler(grpcMethods[k],
			func(ctx context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
				return serve(ctx, req, nil)
			}, opts...))
	}
	mux.Handle(grpcMethods[stream], connect.NewServerStreamHandler(grpcMethods[stream],
		func(ctx context.Context, req *connect.Request[text], s *connect.ServerStream[text]) error {
			_, err := serve(ctx, req, func(message string) { _ = s.Send(wrapperspb.String(message)) }) // fails if the caller has cancelled
			return err
		}, opts...))
	return mux
}

func newConnectSender(rt http.RoundTripper, opts ...connect.ClientOption) func(*exchange) {
	clientsByKind := map[kind]*connect.Client[text, text]{}
	for k, path := range grpcMethods {
		clientsByKind[k] = connect.NewClient[text, text](&http.Client{Transport: rt}, "http://shop.test"+path, opts...)
	}
	return func(x *exchange) {
		req := connect.NewRequest(wrapperspb.String(x.item))
		for name, values := range x.buildHeader() {
			req.Header()[name] = values
		}
		if x.kind == stream {
			s, err := clientsByKind[stream].CallServerStream(x.ctx, req)
			if err == nil {
				defer s.Close()
				for s.Receive() {
					x.received = append(x.received, s.Msg().GetValue())
				}
				err = s.Err()
			}
			x.readConnectError(err)
			return
		}
		resp, err := clientsByKind[x.kind].CallUnary(x.ctx, req)
		if x.readConnectError(err); err == nil {
			x.text, x.marker = resp.Msg.GetValue(), resp.Trailer().Get(verdict.Header)
			_, x.age = connectmw.Degraded(resp.Trailer())
		}
	}
}

func (x *exchange) readConnectError(err error) {
	x.code = convertConnectError(err)
	if connectErr, isConnectErr := errors.AsType[*connect.Error](err); isConnectErr {
		x.text, x.marker = connectErr.Message(), connectErr.Meta().Get(verdict.Header)
		for _, detail := range connectErr.Details() {
			value, _ := detail.Value()
			if info, isRetryInfo := value.(*errdetails.RetryInfo); isRetryInfo {
				x.retryDelay = info.GetRetryDelay().AsDuration()
			}
		}
	}
	x.recordError(err)
}
