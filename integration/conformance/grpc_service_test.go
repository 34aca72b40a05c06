package conformance

import (
	"context"
	"log"
	"net/http"
	"strconv"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// text is every method's request and reply. As JSON it is a string, like the HTTP bodies.
type text = wrapperspb.StringValue

const shopProto = `
name: "conformance.proto" package: "conformance" syntax: "proto3" dependency: "google/protobuf/wrappers.proto"
service {
  name: "Shop"
  method { name: "Get" input_type: ".google.protobuf.StringValue" output_type: ".google.protobuf.StringValue"
           options { idempotency_level: NO_SIDE_EFFECTS } }
  method { name: "Put" input_type: ".google.protobuf.StringValue" output_type: ".google.protobuf.StringValue"
           options { idempotency_level: IDEMPOTENT } }
  method { name: "Post" input_type: ".google.protobuf.StringValue" output_type: ".google.protobuf.StringValue" }
  method { name: "Watch" input_type: ".google.protobuf.StringValue" output_type: ".google.protobuf.StringValue"
           server_streaming: true }
}`

// TestMain registers the service, as generated code would.
func TestMain(m *testing.M) {
	var source descriptorpb.FileDescriptorProto
	if err := prototext.Unmarshal([]byte(shopProto), &source); err != nil {
		log.Fatal(err)
	}
	file, err := protodesc.NewFile(&source, protoregistry.GlobalFiles)
	if err == nil {
		err = protoregistry.GlobalFiles.RegisterFile(file)
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
}

var grpcMethods = map[kind]string{
	read: "/conformance.Shop/Get", idempotentWrite: "/conformance.Shop/Put", write: "/conformance.Shop/Post",
	stream: "/conformance.Shop/Watch", healthCheck: healthpb.Health_Check_FullMethodName,
}

// grpcCodes maps backend.status to a gRPC code.
var grpcCodes = map[int]codes.Code{
	200: codes.OK, 400: codes.InvalidArgument, 401: codes.Unauthenticated, 403: codes.PermissionDenied,
	404: codes.NotFound, 409: codes.Aborted, 412: codes.FailedPrecondition, 416: codes.OutOfRange,
	429: codes.ResourceExhausted, 499: codes.Canceled, 500: codes.Internal, 501: codes.Unimplemented,
	502: codes.Unknown, 503: codes.Unavailable, 504: codes.DeadlineExceeded, 507: codes.DataLoss,
}

func convertCodeToStatus(err error) int {
	for httpStatus, code := range grpcCodes {
		if code == status.Code(err) {
			return httpStatus
		}
	}
	return 0
}

func (f *fixture) registerShop(server *grpc.Server) {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "conformance.Shop",
		Methods:     []grpc.MethodDesc{f.newUnaryMethod("Get"), f.newUnaryMethod("Put"), f.newUnaryMethod("Post")},
		Streams:     []grpc.StreamDesc{{StreamName: "Watch", ServerStreams: true, Handler: f.watch}},
	}, nil)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "grpc.health.v1.Health", Methods: []grpc.MethodDesc{f.newUnaryMethod("Check")}}, nil)
}

func (f *fixture) newUnaryMethod(name string) grpc.MethodDesc {
	handler := func(ctx context.Context, _ any) (any, error) { return f.serveGRPCBackend(ctx, nil) }
	return grpc.MethodDesc{MethodName: name, Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := new(text)
		if err := decode(req); err != nil {
			return nil, err
		}
		if intercept == nil {
			return handler(ctx, req)
		}
		method, _ := grpc.Method(ctx)
		return intercept(ctx, req, &grpc.UnaryServerInfo{FullMethod: method}, handler)
	}}
}

func (f *fixture) watch(_ any, ss grpc.ServerStream) error {
	_, err := f.serveGRPCBackend(ss.Context(), func(message string) {
		_ = ss.SendMsg(wrapperspb.String(message)) // fails if the caller has cancelled
	})
	return err
}

func (f *fixture) serveGRPCBackend(ctx context.Context, send func(string)) (*text, error) {
	a := f.findIncoming(ctx).runBackend(ctx, send)
	if a.retryAfter > 0 {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(pushback, strconv.FormatInt(a.retryAfter.Milliseconds(), 10))) // fails if the caller has cancelled
	}
	if a.status != http.StatusOK {
		return nil, status.Error(grpcCodes[a.status], a.body)
	}
	return wrapperspb.String(a.body), nil
}
