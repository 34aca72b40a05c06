// Package child runs part of a load test in a separate process, so that the load generator and the
// server share no scheduler or heap. The child is this same program, whose main function must
// check [Role] first.
package child

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
)

const roleVariable = "SEAWALL_BENCH_ROLE"

// Role returns what this process was started as, or "" if it is not a child.
func Role() string { return os.Getenv(roleVariable) }

// Process is a running child.
type Process struct {
	cmd *exec.Cmd
}

// Start runs a child with the given role, sends it input, and waits for its reply. The child runs
// until Stop is called, ctx is cancelled or this process exits. The entries of env, such as
// "GOMAXPROCS=1", are added to its environment.
func Start[Reply any](ctx context.Context, role string, input any, env ...string) (p *Process, reply Reply, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, reply, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(append(os.Environ(), env...), roleVariable+"="+role)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, reply, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, reply, err
	}
	if err := cmd.Start(); err != nil {
		return nil, reply, err
	}
	p = &Process{cmd}
	if err = gob.NewEncoder(stdin).Encode(input); err == nil {
		err = gob.NewDecoder(stdout).Decode(&reply)
	}
	if err != nil {
		p.Stop()
		return nil, reply, fmt.Errorf("child %s: %w", role, err)
	}
	return p, reply, nil
}

// Stop ends the child and waits for it.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	_ = p.cmd.Wait()         // reports the kill
}

// RunChildProcess is the child's side of Start. It sends the result of work to the parent. When the parent
// exits, it cancels the context of work and returns.
func RunChildProcess[Input, Reply any](work func(context.Context, Input) (Reply, error)) error {
	var input Input
	if err := gob.NewDecoder(os.Stdin).Decode(&input); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // both EOF and an error mean that the parent has exited
		cancel()
	}()
	reply, err := work(ctx, input)
	if err != nil {
		return err
	}
	if err := gob.NewEncoder(os.Stdout).Encode(reply); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
