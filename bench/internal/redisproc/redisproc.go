// Package redisproc runs a redis-server that a load test can kill and start again.
// It listens on loopback and keeps nothing on disk.
package redisproc

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Program must be on PATH.
const Program = "redis-server"

// startTimeout is generous, for a busy machine.
const startTimeout = 30 * time.Second

// Server is one redis-server at a time, always on the same address.
type Server struct {
	Addr string
	cmd  *exec.Cmd
}

// Start runs a server on a free port, until Stop or the end of ctx.
func Start(ctx context.Context) (*Server, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: free.Addr().String()}
	if err := free.Close(); err != nil {
		return nil, err
	}
	return s, s.Restart(ctx)
}

// Restart stops the server if it runs, and starts it empty.
func (s *Server) Restart(ctx context.Context) error {
	s.Stop()
	host, port, _ := strings.Cut(s.Addr, ":")
	cmd := exec.CommandContext(ctx, Program, "--bind", host, "--port", port, "--save", "")
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !s.isReady(ctx) {
		if ctx.Err() != nil {
			s.Stop()
			return fmt.Errorf("%s did not start on %s: %w", Program, s.Addr, ctx.Err())
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// isReady reports whether the process that responds on s.Addr is s.cmd.
func (s *Server) isReady(ctx context.Context) bool {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	return strings.Contains(client.Info(ctx, "server").Val(), fmt.Sprintf("process_id:%d\r", s.cmd.Process.Pid))
}

// Stop kills the server, if it runs, and waits for it.
func (s *Server) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // fails only if it has ended already
		_ = s.cmd.Wait()         // reports the kill
		s.cmd = nil
	}
}
