package redisstore_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/redisstore"
)

// emptyRedisHook replies like an empty server, so that a test
// can run on a fake clock.
type emptyRedisHook struct {
	pipelineHook
	disconnected atomic.Bool
}

func (r *emptyRedisHook) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, cmds []redis.Cmder) error {
		if r.disconnected.Load() {
			return io.EOF
		}
		for _, cmd := range cmds {
			reply := []any{"0-0", ""}
			if len(cmd.Args()) == 4 { // the only script without arguments reads the time
				reply = []any{time.Now().Unix(), int64(0)}
			}
			cmd.(*redis.Cmd).SetVal(reply)
		}
		return nil
	}
}

func TestReplicaDisconnectedBeyondStreamTTLDetectsGap(t *testing.T) {
	t.Parallel()
	server, client := new(emptyRedisHook), redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	defer client.Close()
	client.AddHook(server)
	synctest.Test(t, func(t *testing.T) {
		r := connectClient(t, client, shortTimeout, redisstore.Prefix("shop"))
		for _, outage := range []time.Duration{5 * time.Minute, 58 * time.Minute, 61 * time.Minute} {
			server.disconnected.Store(true)
			time.Sleep(outage)
			server.disconnected.Store(false)
			time.Sleep(recoveryTimeout)
		}
		r.Close()
		if len(r.missed) != 1 || time.Since(r.missed[0]).Round(time.Minute) != time.Hour {
			t.Errorf("at %v it has missed invalidations up to %v, expected only those of an hour ago", time.Now(), r.missed)
		}
	})
}
