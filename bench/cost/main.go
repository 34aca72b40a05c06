// Command cost times one guarded call through Seawall and through its peers,
// interleaved in one run, and prints the ratios beside their targets.
//
//	go run ./cost              # the rows that have targets of their own
//	go run ./cost -wide        # every feature, size and state as well
//	go run ./cost -only grpc   # rows whose name matches
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"
)

// ballast simulates a service's live heap, so that garbage collection runs at a realistic rate.
const ballast = 64 << 20

func main() {
	wide := flag.Bool("wide", false, "also time every feature, size and state")
	only := flag.String("only", "", "a regular expression that row names must match")
	rounds := flag.Int("rounds", 11, "interleaved rounds, of which the median counts")
	roundDuration := flag.Duration("slice", 50*time.Millisecond, "how long each implementation runs in a round")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	alone := flag.Bool("alone", false, "time Seawall without its peers, for a profile")
	flag.Parse()
	filter, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}
	rows := targetRows()
	if *wide {
		rows = append(rows, wideRows()...)
	}
	if *profile != "" {
		defer startProfile(*profile)()
	}

	heap := make([]byte, ballast)
	defer runtime.KeepAlive(heap)
	fmt.Printf("%s, %s/%s, %d CPUs\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	printHeading()
	for _, r := range rows {
		if !filter.MatchString(r.name) {
			continue
		}
		timings, err := r.measure(*rounds, *roundDuration, *alone)
		if err != nil {
			fmt.Printf("| %s | not measured: %v | | | | | |\n", r.name, err)
			continue
		}
		printRow(r, timings)
	}
}

func startProfile(path string) (stop func()) {
	f, err := os.Create(path)
	if err == nil {
		err = pprof.StartCPUProfile(f)
	}
	if err != nil {
		log.Fatal(err)
	}
	return pprof.StopCPUProfile
}
