package heaptest_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

const getMethod = "/seawall.test.Catalog/Get"

// discardStream is a grpc.ServerTransportStream that discards metadata.
type discardStream struct{}

func (discardStream) Method() string               { return getMethod }
func (discardStream) SetHeader(metadata.MD) error  { return nil }
func (discardStream) SendHeader(metadata.MD) error { return nil }
func (discardStream) SetTrailer(metadata.MD) error { return nil }

// grpcAdapters return a function that sends a query through an interceptor to backend.
var grpcAdapters = map[string]func(f *fixture, backend func() (string, error)) func(*pb.Query) (string, error){
	"server": func(f *fixture, backend func() (string, error)) func(*pb.Query) (string, error) {
		intercept := grpcmw.UnaryServerInterceptor(f.guard, grpcmw.Caller(func(context.Context) string { return "alice" }))
		ctx := grpc.NewContextWithServerTransportStream(metadata.NewIncomingContext(f.Context(), metadata.MD{}), discardStream{})
		return func(query *pb.Query) (string, error) {
			reply, err := intercept(ctx, query, &grpc.UnaryServerInfo{FullMethod: getMethod}, func(context.Context, any) (any, error) {
				name, err := backend()
				return &pb.Item{Name: name}, err
			})
			item, _ := reply.(*pb.Item)
			return item.GetName(), err
		}
	},
	"client": func(f *fixture, backend func() (string, error)) func(*pb.Query) (string, error) {
		intercept := grpcmw.UnaryClientInterceptor(f.guard)
		// The invoker below never uses conn, so it stays idle.
		conn, err := grpc.NewClient("passthrough:///shop.test", grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			f.Fatal(err)
		}
		f.Cleanup(func() { conn.Close() })
		return func(query *pb.Query) (string, error) {
			var item pb.Item
			err := intercept(f.Context(), getMethod, query, &item, conn, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) (err error) {
				item.Name, err = backend()
				return err
			})
			return item.GetName(), err
		}
	},
}

func TestConcurrentGRPCMessagesStayWithinBudget(t *testing.T) {
	large := payload[:mebibyte-16]
	for name, adapter := range grpcAdapters {
		for kind, sku := range map[string]string{"small request": "", "large request": large} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				runWithGuard(t, sharedPolicy, func(f *fixture) {
					blocked, response, backendErr := make(chan struct{}), large, error(nil)
					send := adapter(f, func() (string, error) {
						<-blocked
						return response, backendErr
					})
					assertReply := func(id int) {
						if reply, err := send(&pb.Query{Sku: sku[min(id, len(sku)):]}); err != nil || reply != large {
							f.Errorf("received %d bytes with error %v, expected %d", len(reply), err, len(large))
						}
					}
					var wg sync.WaitGroup
					for i := range 200 {
						wg.Go(func() { assertReply(i) })
					}
					f.assertHeapBelow(maxHeap)
					close(blocked)
					wg.Wait()
					f.assertHeapBelow(maxHeap)
					assertReply(200)
					response, backendErr = "", errDown
					assertReply(200)
				})
			})
		}
	}
}

func TestPooledExchangesRetainNoRequest(t *testing.T) {
	forEachHTTPAdapter(t, sharedPolicy, func(f *fixture, adapter httpAdapter) {
		blocked := make(chan struct{})
		send := adapter(f.guard, func(r *http.Request) (*http.Response, error) {
			<-blocked
			resp := newResponse(strings.NewReader("ok"))
			resp.Header["Etag"] = []string{r.URL.RawQuery[:4]}
			return resp, nil
		})
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() { send(fmt.Sprint("/", i, "?", payload[:64<<10]), strings.NewReader(payload), io.Discard) })
		}
		synctest.Wait()
		close(blocked)
		wg.Wait()
		f.assertHeapBelow(4 * mebibyte)
	})
}
