package grpcmw_test

import (
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	pb "github.com/seawall-go/seawall/internal/testservice"
)

func TestInvalidRequestDoesNotCountAsFailure(t *testing.T) {
	f := client.startOnLoopback(t, twoFailureBreaker)
	for range 3 {
		f.query(t.Context(), &pb.Query{Sku: "\xff"}).assertCode(t, codes.Internal)
		f.get(withMetadata(t, "search", "crème")).assertCode(t, codes.Internal)
		f.get(withMetadata(t, "two words", "cream")).assertCode(t, codes.Internal)
	}

	f.setError(status.Error(codes.Internal, "internal server error"))
	for _, expected := range []codes.Code{codes.Internal, codes.Internal, codes.Unavailable} {
		f.get(withMetadata(t, "search-bin", "crème")).assertCode(t, expected)
	}
}

func TestInvalidStreamMessageDoesNotCountAsFailureOnClient(t *testing.T) {
	f := client.startOnLoopback(t, twoFailureBreaker)
	f.stream = func(s grpc.ServerStream) error {
		if err := s.RecvMsg(new(pb.Query)); err != nil {
			return err
		}
		return status.Error(codes.Internal, "internal server error")
	}
	for range 3 {
		_, err := f.client.Watch(t.Context(), &pb.Query{Sku: "\xff"})
		assertCode(t, err, codes.Internal)
		chat, err := f.client.Chat(t.Context())
		assertCode(t, err, codes.OK)
		assertCode(t, chat.Send(&pb.Query{Sku: "\xff"}), codes.Internal)
	}

	for _, expected := range []codes.Code{codes.Internal, codes.Internal, codes.Unavailable} {
		_, err := drainStream(openStream(t.Context(), f, "Chat"))
		assertCode(t, err, expected)
	}
}

func TestInvalidStreamMessageDoesNotCountAsFailureOnServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := server.start(t, serveInMemory, twoFailureBreaker, nil)
		for range 3 {
			stream, err := f.conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, pb.Catalog_Watch_FullMethodName)
			assertCode(t, err, codes.OK)
			_ = stream.SendMsg(wrapperspb.Bytes([]byte("\xff"))) // read as the sku, which must be UTF-8
			_, err = drainStream(stream, stream.CloseSend())
			assertCode(t, err, codes.Internal)
			synctest.Wait()
		}
	})
}
