package grpcmw_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

func TestVaryAppliesWithCallerOption(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		for _, policy := range []string{`last_good: {}`, `last_good: {shared: true, public: true}`} {
			f := s.startOnLoopback(t, policy, grpcmw.Caller(func(context.Context) string { return "ann" }))
			f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
				return &pb.Item{Name: "bouilloire"}, grpc.SetHeader(ctx, metadata.Pairs("vary", "accept-language"))
			})
			for range 2 { // the first reply only shows that the metadata is needed
				f.get(withMetadata(t, "accept-language", "fr"))
			}
			f.setError(errUnavailable)
			f.get(withMetadata(t, "accept-language", "de")).assertCode(t, codes.Unavailable)
			f.get(t.Context()).assertCode(t, codes.Unavailable)
			f.get(withMetadata(t, "accept-language", "fr")).assertReply(t, "bouilloire", lastGoodMarker)
		}
	})
}
