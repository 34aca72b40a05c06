package redistest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// startTimeout allows for a machine that is busy with other tests.
const startTimeout = 30 * time.Second

// Server is a redis-server process that a test can stop or suspend. It keeps nothing on
// disk, and is killed when the test ends.
type Server struct {
	// Addr stays the same over restarts.
	Addr string

	t       testing.TB
	dir     string
	flags   []string
	process *os.Process
	exited  chan struct{}
}

// StartServer starts a real server with these lines of configuration.
func StartServer(t testing.TB, config ...string) *Server {
	t.Helper()
	return startServer(t, nil, func() []string { return config })
}

// startServer tries again if another process takes a port before Redis can.
func startServer(t testing.TB, flags []string, config func() []string) *Server {
	t.Helper()
	if !checkInstalled(t) {
		t.Skip(serverExecutable + " is not on PATH")
	}
	s := &Server{t: t, dir: t.TempDir(), flags: flags}
	t.Cleanup(s.Stop)
	var err error
	for range 5 {
		port := findFreePort(t)
		s.Addr = "127.0.0.1:" + port
		lines := append([]string{"bind 127.0.0.1", "port " + port, `save ""`, "logfile log"}, config()...)
		requireNoError(t, os.WriteFile(filepath.Join(s.dir, "redis.conf"), []byte(strings.Join(lines, "\n")+"\n"), 0o600))
		if err = s.startProcess(); err == nil {
			return s
		}
	}
	t.Fatal(err)
	return nil
}

func (s *Server) startProcess() error {
	cmd := exec.Command(serverExecutable, append([]string{filepath.Join(s.dir, "redis.conf")}, s.flags...)...)
	cmd.Dir = s.dir
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	var err error
	WaitUntil(s.t, startTimeout, serverExecutable+" to start", func() bool {
		select {
		case <-exited:
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			err = fmt.Errorf("%s exited: %s", serverExecutable, log)
			return true
		default:
			return s.isReady()
		}
	})
	return err
}

// isReady reports whether this process replies on the port.
func (s *Server) isReady() bool {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	info := client.Info(s.t.Context(), "server").Val()
	return strings.Contains(info, fmt.Sprintf("process_id:%d\r", s.process.Pid))
}

// Stop kills the server, which then refuses connections.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Kill() // It may have exited already.
		<-s.exited
		s.process = nil
	}
}

// Restart stops the server if it runs, and starts it empty.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	// Some outgoing connection may hold the port for a moment.
	WaitUntil(s.t, startTimeout, serverExecutable+" to restart", func() bool { return s.startProcess() == nil })
}

// Suspend pauses the process: connections are accepted, but get no reply.
func (s *Server) Suspend() {
	s.t.Helper()
	setSuspended(s.t, s.process, true)
}

// Resume continues a suspended process.
func (s *Server) Resume() {
	s.t.Helper()
	setSuspended(s.t, s.process, false)
}

// Client returns a client with default options, closed when the test ends.
func (s *Server) Client() *redis.Client { return Client(s.t, s.Addr) }

func findFreePort(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	defer l.Close()
	return parsePort(l.Addr().String())
}

func parsePort(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
