package grpcmw_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

func recoverAsInternal(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
	defer func() {
		if recover() != nil {
			err = status.Error(codes.Internal, "the handler panicked")
		}
	}()
	return next(ctx, req)
}

func TestMetadataOfPanickingHandlerIsSent(t *testing.T) {
	for _, policy := range []string{`timeout: 1h`, `last_good: {}`, `default: {body: '{}'}`, `degrade: never`} {
		t.Run(policy, func(t *testing.T) {
			guarded := grpcmw.ServerOptions(newGuard(t, inboundRules(policy)).Guard)
			f := serveOnLoopback(t, append([]grpc.ServerOption{grpc.ChainUnaryInterceptor(recoverAsInternal)}, guarded...))
			f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
				_ = grpc.SetHeader(ctx, metadata.Pairs("shard", "3"))
				_ = grpc.SetTrailer(ctx, metadata.Pairs("incident", "42"))
				panic("nil map")
			})
			res := f.get(t.Context()).assertCode(t, codes.Internal)
			assertValues(t, res.header, "shard", "3")
			assertValues(t, res.trailer, "incident", "42")
		})
	}
}
