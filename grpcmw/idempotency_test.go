package grpcmw_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	pb "github.com/seawall-go/seawall/internal/testservice"
)

func TestWriteWithIdempotencyKeyIsRetried(t *testing.T) {
	for key, expected := range map[string]int32{"order-7": 2, "": 1} {
		f := client.startOnLoopback(t, twoAttempts)
		f.setError(errUnavailable)
		err := f.conn.Invoke(withMetadata(t, "idempotency-key", key), "/seawall.test.Catalog/Buy", &pb.Query{}, &pb.Item{})
		assertCode(t, err, codes.Unavailable)
		if got := f.callCount.Load(); got != expected {
			t.Errorf("key %q: called %d times, expected %d", key, got, expected)
		}
	}
}
