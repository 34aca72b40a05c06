package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
)

// report contains the results of one load test.
type report struct {
	LoadTest     string        `json:"drill"`
	Measurements []measurement `json:"figures"`
	Checks       []check       `json:"checks"`
}

// measurement is a measurement that has no target of its own.
type measurement struct {
	Subject string  `json:"subject"`
	Name    string  `json:"name"`
	Value   float64 `json:"value"`
	Unit    string  `json:"unit"`
}

// check is a measurement beside its target.
type check struct {
	Name     string  `json:"name"`
	Bound    string  `json:"bound"` // "at least" or "at most"
	Target   float64 `json:"target"`
	Measured float64 `json:"measured"`
	Unit     string  `json:"unit"`
	Met      bool    `json:"met"`
}

// record adds a measurement. Consecutive measurements of one subject print as one row.
func (r *report) record(subject, name string, value float64, unit string) {
	r.Measurements = append(r.Measurements, measurement{subject, name, value, unit})
}

func (r *report) atLeast(name string, measured, target float64, unit string) {
	r.Checks = append(r.Checks, check{name, "at least", target, measured, unit, measured >= target})
}

func (r *report) atMost(name string, measured, target float64, unit string) {
	r.Checks = append(r.Checks, check{name, "at most", target, measured, unit, measured <= target})
}

func (r *report) missed() bool {
	return slices.ContainsFunc(r.Checks, func(c check) bool { return !c.Met })
}

func (r *report) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, f := range r.Measurements {
		if i == 0 || f.Subject != r.Measurements[i-1].Subject {
			fmt.Fprintf(w, "\n  %s", f.Subject)
		}
		fmt.Fprintf(w, "\t%s %.1f%s", f.Name, f.Value, f.Unit)
	}
	fmt.Fprint(w, "\n\n")
	if len(r.Checks) > 0 {
		fmt.Fprintln(w, "  \ttarget\tmeasured\tratio\tresult")
	}
	for _, c := range r.Checks {
		ratio, result := "-", "MISSED"
		if c.Target != 0 {
			ratio = fmt.Sprintf("%.2f", c.Measured/c.Target)
		}
		if c.Met {
			result = "met"
		}
		fmt.Fprintf(w, "  %s\t%s %g%s\t%.5g%s\t%s\t%s\n", c.Name, c.Bound, c.Target, c.Unit, c.Measured, c.Unit, ratio, result)
	}
	fmt.Fprintln(w)
	_ = w.Flush() // nowhere is left to report a failure to print
}

func writeJSON(file string, o options, reports []*report) error {
	data, err := json.MarshalIndent(struct {
		Go        string    `json:"go"`
		Platform  string    `json:"platform"`
		CPUs      int       `json:"cpus"`
		Seed      uint64    `json:"seed"`
		Scale     float64   `json:"scale"`
		LoadTests []*report `json:"drills"`
	}{runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, runtime.NumCPU(), o.seed, o.scale, reports}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(data, '\n'), 0o644)
}
