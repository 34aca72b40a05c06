package protorpc_test

import (
	"math"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/seawall-go/seawall/internal/protorpc"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

func TestMoveFieldsReplacesAllContent(t *testing.T) {
	query := &pb.Query{Buyer: &pb.Buyer{AccountId: 7}, Filters: map[string]string{"colour": "red"}}
	query.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	for _, tc := range []struct{ dst, src proto.Message }{
		{&pb.Query{Sku: "stale", Filters: map[string]string{"size": "large"}}, query},
		{wrapperspb.Double(1), wrapperspb.Double(math.Copysign(0, -1))},
	} {
		expected, _ := proto.Marshal(tc.src)
		protorpc.MoveFields(tc.dst, tc.src)
		if actual, err := proto.Marshal(tc.dst); err != nil || string(actual) != string(expected) {
			t.Errorf("dst marshals to %x, %v; expected %x", actual, err, expected)
		}
	}
}
