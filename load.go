package seawall

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/source"
	"github.com/seawall-go/seawall/rules"
)

const (
	fileInterval       = 100 * time.Millisecond
	defaultURLInterval = time.Second
)

// Load reads the rules in a file, and reloads them when it is written in place, renamed
// over, or swapped behind a symbolic link. A missing, empty or invalid file is an error
// here, and later leaves the old rules in force.
func Load(path string, opts ...Option) (*Guard, error) {
	return loadAndWatch(source.NewFile(path), path, fileInterval, opts)
}

// Remote is a URL that serves a rules file, as Consul and Nacos do.
type Remote struct {
	URL string
	// Every is the interval between requests. Zero means one second.
	Every time.Duration
	// Client sends the requests, and can add credentials. Nil means a default client.
	Client *http.Client
}

// Poll is like [Load], for rules that a URL serves.
func Poll(remote Remote, opts ...Option) (*Guard, error) {
	if remote.Every <= 0 {
		remote.Every = defaultURLInterval
	}
	return loadAndWatch(source.NewURL(remote.URL, remote.Client), "the rules URL", remote.Every, opts)
}

func loadAndWatch(src source.Source, sourceName string, interval time.Duration, opts []Option) (*Guard, error) {
	parse := func(data []byte, err error) (set rules.Set, _ error) {
		if err == nil {
			set, err = rules.Parse(data)
		}
		if err != nil {
			return set, fmt.Errorf("seawall: %s: %w", sourceName, err)
		}
		return set, nil
	}
	initial, err := src.Read(context.Background())
	set, err := parse(initial, err)
	if err != nil {
		return nil, err
	}
	g, err := New(set, opts...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	g.stopWatching = func() {
		cancel()
		watcher.Wait()
	}
	watcher.Go(func() {
		source.Watch(ctx, src, initial, interval, func(data []byte, err error) {
			_ = g.engine.Apply(parse(data, err)) // reported as an event
		})
	})
	return g, nil
}
