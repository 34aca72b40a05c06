package main

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// These mark implementations that are printed but are not candidates for the best peer.
const (
	bare            = "bare"
	noHeadersSuffix = " (no headers)"
)

func printHeading() {
	fmt.Println("| Workload | Seawall ns, allocs | Best peer | Others | Ratio | Target | |")
	fmt.Println("|---|---|---|---|---|---|---|")
}

func printRow(r row, timings []timing) {
	seawallTiming := timings[0]
	var best, unguarded *timing
	for i := range timings[1:] {
		switch t := &timings[i+1]; {
		case t.name == bare:
			unguarded = t
		case strings.HasSuffix(t.name, noHeadersSuffix):
		case best == nil || t.ratio < best.ratio:
			best = t
		}
	}
	if best == nil {
		best = unguarded
	}
	if best == nil {
		fmt.Printf("| %s | %s | | | | | |\n", r.name, seawallTiming.formatCost())
		return
	}
	var others []string
	for _, t := range timings[1:] {
		if t != *best {
			others = append(others, t.name+" "+t.formatCost())
		}
	}

	ratio := best.ratio
	measured, target, met := fmt.Sprintf("%.2fx", ratio), fmt.Sprintf("%gx", r.target), ratio >= r.target
	if r.within > 0 {
		added := time.Duration(float64(seawallTiming.perCall) * (1 - ratio))
		measured, target, met = fmt.Sprintf("%+d ns", added), fmt.Sprintf("+%d ns", r.within), added <= r.within
	}
	if r.allocs >= 0 && unguarded != nil {
		target += fmt.Sprintf(", %d allocs", r.allocs)
		met = met && math.Round(seawallTiming.allocs-unguarded.allocs) <= float64(r.allocs)
	}
	result := map[bool]string{true: "met", false: "MISSED"}[met]
	if r.target == 0 && r.within == 0 {
		target, result = "", ""
	}
	fmt.Printf("| %s | %s | %s %s | %s | %s | %s | %s |\n",
		r.name, seawallTiming.formatCost(), best.name, best.formatCost(), strings.Join(others, "; "), measured, target, result)
}

func (t timing) formatCost() string { return fmt.Sprintf("%d, %.0f", t.perCall, t.allocs) }
