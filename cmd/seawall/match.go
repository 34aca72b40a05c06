package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/rules"
)

// A request holds the parts of a call that patterns match.
type request struct{ method, host, path string }

func runMatch(args []string, out io.Writer) error {
	flags := flag.NewFlagSet("match", flag.ContinueOnError)
	outbound := flags.Bool("outbound", false, "")
	operands, err := parseFlags(flags, args)
	if err != nil {
		return err
	}
	if len(operands) < 2 {
		return usageError{errors.New("match requires FILE and URL arguments")}
	}
	req, err := readRequest(strings.Fields(strings.Join(operands[1:], " ")), *outbound)
	if err != nil {
		return usageError{err}
	}
	set, err := loadRules(operands[0])
	if err != nil {
		return err
	}
	explain := explainInbound
	if *outbound {
		explain = explainOutbound
	}
	result, err := explain(set, req)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, result)
	return err
}

func readRequest(fields []string, outbound bool) (request, error) {
	if len(fields) == 1 {
		fields = []string{http.MethodGet, fields[0]}
	}
	if len(fields) != 2 || !strings.ContainsAny(fields[1], "/.:") {
		return request{}, errors.New(`write the request as a method and a URL, as in "GET /products/1"`)
	}
	target := fields[1]
	if !strings.HasPrefix(target, "/") && !strings.Contains(target, "://") {
		target = "http://" + target
	}
	target, _, _ = strings.Cut(target, "#")
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return request{}, err
	}
	req := request{method: strings.ToUpper(fields[0]), host: u.Host, path: cmp.Or(u.EscapedPath(), "/")}
	// An outbound call is matched with the port that it would dial.
	if outbound && u.Host != "" && u.Port() == "" {
		port := "80"
		if u.Scheme == "https" {
			port = "443"
		}
		req.host = net.JoinHostPort(u.Hostname(), port)
	}
	return req, nil
}

func explainInbound(set rules.Set, req request) (string, error) {
	if req.method == http.MethodPost && pattern.IsHealthCheck(req.path) {
		return "exempt, if it is a gRPC call: gRPC health checks are always exempt", nil
	}
	var exempt pattern.Table[string]
	if err := addPatterns(&exempt, rules.EdgeName, set.Edge.Exempt); err != nil {
		return "", err
	}
	if exempt.MatchClean(req.method, req.host, req.path) {
		m, _ := exempt.Match(req.method, req.host, req.path)
		return fmt.Sprintf("exempt, by the pattern %q", m.Pattern), nil
	}
	return findPolicy(set, req, func(p rules.Policy) []string { return p.Inbound }, "no policy: only the edge section applies")
}

func explainOutbound(set rules.Set, req request) (string, error) {
	return findPolicy(set, req, func(p rules.Policy) []string { return p.Outbound }, "no policy: no rules apply to the call")
}

func findPolicy(set rules.Set, req request, patterns func(rules.Policy) []string, noMatchMessage string) (string, error) {
	var table pattern.Table[string]
	for name, policy := range set.Policies {
		if err := addPatterns(&table, name, patterns(policy)); err != nil {
			return "", err
		}
	}
	m, ok := table.Match(req.method, req.host, req.path)
	if !ok {
		return noMatchMessage, nil
	}
	var result strings.Builder
	fmt.Fprintf(&result, "policy %s, by the pattern %q", m.Value, m.Pattern)
	for _, name := range m.Pattern.Wildcards() {
		fmt.Fprintf(&result, ", %s=%q", name, m.Pattern.WildcardValue(m.Path, name))
	}
	return result.String(), nil
}

func addPatterns(table *pattern.Table[string], owner string, patterns []string) error {
	for _, text := range patterns {
		p, err := pattern.Parse(text)
		if err != nil {
			return err
		}
		if err := table.Add(p, owner); err != nil {
			return err
		}
	}
	return nil
}
