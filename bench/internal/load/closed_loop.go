package load

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// RunClosedLoop sends closed-loop load from this process: each connection sends its next request as soon
// as it receives a response. It fills a store or saturates a server at the highest rate that the
// machine allows, which a fixed schedule cannot do.
//
// It sends request(0), request(1) and so on, from several goroutines, until ok is false, and calls
// onResponse with each status. Request.At is ignored.
func RunClosedLoop(ctx context.Context, addr netip.AddrPort, connections int, request func(i int) (r Request, ok bool), onResponse func(r Request, status int)) error {
	if !addr.Addr().IsLoopback() {
		return fmt.Errorf("load goes to loopback only, not to %s", addr)
	}
	var sent atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range connections {
		group.Go(func() error {
			l := connection{host: addr.String()}
			defer l.close()
			for {
				r, ok := request(int(sent.Add(1) - 1))
				if !ok {
					return nil
				}
				status, err := l.get(ctx, r)
				if err != nil {
					return err
				}
				onResponse(r, status)
			}
		})
	}
	return group.Wait()
}

// connection is one HTTP/1.1 connection. An http.Transport costs more for each
// request than a server does, and so could not saturate one.
type connection struct {
	host   string
	conn   net.Conn
	buffer *bufio.ReadWriter
	detach func() bool
}

func (l *connection) dial(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.host)
	if err != nil {
		return err
	}
	l.conn, l.buffer = conn, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	l.detach = context.AfterFunc(ctx, func() { _ = conn.Close() })
	return nil
}

func (l *connection) close() {
	if l.conn != nil {
		l.detach()
		_ = l.conn.Close()
		l.conn = nil
	}
}

func (l *connection) get(ctx context.Context, r Request) (status int, err error) {
	if l.conn == nil {
		if err := l.dial(ctx); err != nil {
			return 0, err
		}
	}
	// Flush reports the error of any write before it.
	fmt.Fprintf(l.buffer, "GET %s HTTP/1.1\r\nHost: %s\r\n", r.Path, l.host)
	_ = r.Header.Write(l.buffer)
	_, _ = l.buffer.WriteString("\r\n")
	if err := l.buffer.Flush(); err != nil {
		return 0, err
	}
	resp, err := http.ReadResponse(l.buffer.Reader, nil)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	if resp.Close {
		l.close()
	}
	return resp.StatusCode, err
}
