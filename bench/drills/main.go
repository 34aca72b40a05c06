// Command drills runs load tests of traffic spikes and outages on loopback sockets, and prints
// each target beside the measured value.
//
//	go run ./drills [flags] [names]
//
// With no names it runs all but the long ones; -h lists them. It exits
// with status 1 if a target is missed.
//
// To add a load test, write a function that returns a [loadTest] in a new file, and add it to
// [listLoadTests].
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/seawall-go/seawall/bench/internal/child"
	"github.com/seawall-go/seawall/bench/internal/load"
)

func listLoadTests() []loadTest {
	return []loadTest{
		newOutageTest(),
		newPrivateOutageTest(),
		newTripTest(),
		newOverloadTest(),
		newRetryStormTest(),
		newReplicasTest(),
		newFeatureTest(),
		newThroughputTest(),
		newKeysTest(),
		newSweepTest(),
		newSoakTest(),
	}
}

type loadTest struct {
	name, description string
	// optional load tests run only when named.
	optional bool
	run      func(ctx context.Context, o options, r *report) error
	// server is the process that startServer runs for this name. Create it with newServerProcess.
	server func() error
}

type options struct {
	seed  uint64
	scale float64
	chart string
	// timeline is the file for the outage's chart, or empty for none.
	timeline string
	soak     time.Duration
	cpuTime  time.Duration
}

// scaled returns d multiplied by -scale.
func (o options) scaled(d time.Duration) time.Duration { return time.Duration(o.scale * float64(d)) }

// scaledCount returns n multiplied by -scale.
func (o options) scaledCount(n int) int { return int(o.scale * float64(n)) }

func main() {
	if err := runRole(child.Role()); err != nil {
		fmt.Fprintln(os.Stderr, "drills:", err)
		os.Exit(1)
	}
}

func runRole(role string) error {
	switch role {
	case "":
		return runCommand()
	case load.Role:
		return load.RunChildProcess()
	}
	d, err := findLoadTest(role)
	if err != nil {
		return err
	}
	return d.server()
}

func runCommand() error {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "seed of the load")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the length of each run")
	flag.StringVar(&o.chart, "chart", "overload.svg", "`file` for the chart of overload-sweep")
	flag.StringVar(&o.timeline, "timeline", "", "draw the timeline of outage in this SVG `file`")
	flag.DurationVar(&o.soak, "soak", 10*time.Minute, "length of the soak")
	flag.DurationVar(&o.cpuTime, "burn", 5*time.Millisecond, "the CPU that a request takes in the overload tests")
	jsonFile := flag.String("json", "", "also write the results to this `file`")
	flag.Usage = printUsage
	flag.Parse()
	if !(o.scale > 0 && o.scale <= 100) {
		return errors.New("-scale must be above 0 and at most 100")
	}
	if o.cpuTime < time.Millisecond || o.cpuTime > time.Second {
		return errors.New("-burn must be from 1ms to 1s")
	}
	chosen, err := selectLoadTests(flag.Args())
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	var reports []*report
	for _, d := range chosen {
		fmt.Printf("%s: %s\n", d.name, d.description)
		r := &report{LoadTest: d.name}
		if err := d.run(ctx, o, r); err != nil {
			return fmt.Errorf("%s: %w", d.name, err)
		}
		r.print(os.Stdout)
		reports = append(reports, r)
	}
	if *jsonFile != "" {
		if err := writeJSON(*jsonFile, o, reports); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(reports, (*report).missed) {
		return errors.New("a target was missed")
	}
	return nil
}

func printUsage() {
	fmt.Fprintln(os.Stderr, "usage: drills [flags] [names]")
	for _, d := range listLoadTests() {
		fmt.Fprintf(os.Stderr, "  %-16s %s\n", d.name, d.description)
	}
	flag.PrintDefaults()
}

func selectLoadTests(names []string) ([]loadTest, error) {
	if len(names) == 0 {
		return slices.DeleteFunc(listLoadTests(), func(d loadTest) bool { return d.optional }), nil
	}
	var chosen []loadTest
	for _, name := range names {
		d, err := findLoadTest(name)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, d)
	}
	return chosen, nil
}

func findLoadTest(name string) (loadTest, error) {
	for _, d := range listLoadTests() {
		if d.name == name {
			return d, nil
		}
	}
	return loadTest{}, fmt.Errorf("unknown load test %q; -h lists the names", name)
}
