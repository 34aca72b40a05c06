// Seawall validates rules files, and prints the policy that matches a request.
//
//	seawall check [-print] FILE...
//	seawall match [-outbound] FILE [METHOD] URL
//
// The exit status is 0 on success, 1 if a file is unreadable or invalid, and 2
// if the command line is wrong.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/seawall-go/seawall/rules"
)

const usage = `usage:
  seawall check [-print] FILE...
        Check rules and print their digest. -print adds the rules with their defaults.
  seawall match [-outbound] FILE [METHOD] URL
        Print the policy that matches an inbound request or an outbound call.
`

// A usageError is a mistake on the command line.
type usageError struct{ error }

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	err := dispatchCommand(args, stdout)
	if err == nil {
		return 0
	}
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return 0
	}
	fmt.Fprintln(stderr, err)
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprint(stderr, usage)
		return 2
	}
	return 1
}

func dispatchCommand(args []string, out io.Writer) error {
	if len(args) == 0 {
		return usageError{errors.New("missing command")}
	}
	switch args[0] {
	case "check":
		return runCheck(args[1:], out)
	case "match":
		return runMatch(args[1:], out)
	case "help", "-h", "-help", "--help":
		return flag.ErrHelp
	}
	return usageError{fmt.Errorf("unknown command %q", args[0])}
}

// parseFlags accepts flags before, between and after the operands, and returns the operands.
func parseFlags(flags *flag.FlagSet, args []string) ([]string, error) {
	flags.SetOutput(io.Discard)
	var operands []string
	for {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			return nil, err
		} else if err != nil {
			return nil, usageError{err}
		}
		if flags.NArg() == 0 {
			return operands, nil
		}
		operands, args = append(operands, flags.Arg(0)), flags.Args()[1:]
	}
}

// loadRules returns a file's resolved rules.
func loadRules(file string) (rules.Set, error) {
	f, err := os.Open(file)
	if err != nil {
		return rules.Set{}, err
	}
	defer f.Close()
	// One byte over the limit is enough for Parse to reject the file.
	data, err := io.ReadAll(io.LimitReader(f, rules.MaxFileSize+1))
	if err != nil {
		return rules.Set{}, err
	}
	set, err := rules.Parse(data)
	if invalid, ok := errors.AsType[*rules.Error](err); ok {
		return set, formatProblems(file, invalid)
	} else if err != nil {
		return set, err
	}
	return set.Resolve()
}

// formatProblems prefixes each problem with FILE:LINE:, which editors and CI display as a
// link.
func formatProblems(file string, invalid *rules.Error) error {
	var lines []error
	for _, p := range invalid.Problems {
		position := file
		if p.Line > 0 {
			position, p.Line = fmt.Sprintf("%s:%d", file, p.Line), 0
		}
		lines = append(lines, fmt.Errorf("%s: %s", position, p))
	}
	if invalid.Omitted > 0 {
		lines = append(lines, fmt.Errorf("%s: and %d more", file, invalid.Omitted))
	}
	return errors.Join(lines...)
}

// runCheck continues after an invalid file, so that one run reports on all files.
func runCheck(args []string, out io.Writer) error {
	flags := flag.NewFlagSet("check", flag.ContinueOnError)
	resolved := flags.Bool("print", false, "")
	files, err := parseFlags(flags, args)
	if err != nil {
		return err
	}
	if len(files) == 0 {
		return usageError{errors.New("check requires a FILE argument")}
	}
	var errs []error
	for _, file := range files {
		set, err := loadRules(file)
		switch {
		case err != nil:
		case *resolved:
			_, err = fmt.Fprintf(out, "---\n# digest %s\n%s", set.Digest(), set.YAML())
		default:
			_, err = fmt.Fprintf(out, "%s: ok, digest %s\n", file, set.Digest())
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
