package redisstore_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

// findInFile returns the first group of each match of pattern.
func findInFile(t *testing.T, path, pattern string) (groups []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		groups = append(groups, match[1])
	}
	if len(groups) == 0 {
		t.Fatalf("%s has no match of %s", path, pattern)
	}
	return groups
}

// readDocumentedACL returns the arguments of the documented ACL SETUSER commands, after the user's name.
func readDocumentedACL(t *testing.T) (single, cluster []string) {
	commands := findInFile(t, "../../docs/fleet.md", "ACL SETUSER shop ([^`]+)")
	return strings.Fields(commands[0]), strings.Fields(commands[1])
}

func setUser(t *testing.T, server *redistest.Server, acl ...string) {
	t.Helper()
	if err := server.Client().ACLSetUser(t.Context(), "shop", acl...).Err(); err != nil {
		t.Fatal(err)
	}
}

func startRestrictedService(t *testing.T, isCluster bool, addr string) *service {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{addr}, IsClusterMode: isCluster, Username: "shop", Password: "PASSWORD"})
	t.Cleanup(func() { _ = client.Close() })
	return startServiceWithStore(t, redisstore.New(client), `
fleet: {timeout: 10s}
policies:
  product: {inbound: ["GET /products/"], last_good: {shared: true}}
  api:
    inbound: ["GET /{$}"]
    limits:
      - {quota: 30/h, fleet: true}
      - {quota: 400/h, sliding: true, fleet: true}
      - {rate: 400/h, fleet: true}`)
}

func TestDocumentedACLAllowsEveryFeature(t *testing.T) {
	t.Parallel()
	acl, clusterACL := readDocumentedACL(t)
	for name, isCluster := range map[string]bool{"single": false, "cluster": true} {
		t.Run(name, func(t *testing.T) {
			var servers []*redistest.Server
			if isCluster {
				servers = redistest.StartCluster(t, 2).Nodes
			} else {
				servers = append(servers, redistest.StartServer(t))
			}
			for _, server := range servers {
				setUser(t, server, acl...)
				if isCluster {
					setUser(t, server, clusterACL...)
				}
			}
			a, b := startRestrictedService(t, isCluster, servers[0].Addr), startRestrictedService(t, isCluster, servers[0].Addr)
			waitForReplicaCount(2, a, b)
			if actual := countServed("ann", a, b); actual != 30 {
				t.Errorf("served %d, expected 30", actual)
			}
			b.status.Store(http.StatusInternalServerError)
			a.sendRequest("GET /products/1")
			b.waitForStatus("GET /products/1", http.StatusOK)
			a.sendRequest("DELETE /products/1")
			b.waitForStatus("GET /products/1", http.StatusInternalServerError)
			a.applyOverride(rules.Override{Kind: rules.OverrideBreaker, Name: "product", Value: "open"})
			b.waitForStatus("GET /products/2", http.StatusServiceUnavailable)
			_ = a.Close()
			waitForReplicaCount(1, b) // long enough for a probe
			if _, isLost := b.events.Load(observe.FleetLost); isLost {
				t.Errorf("an outage was reported: %+v", b.Snapshot().Fleet)
			}
			for _, server := range servers {
				for _, entry := range server.Client().ACLLog(t.Context(), 100).Val() {
					if !strings.HasPrefix(entry.Object, "client") { // go-redis ignores the failure of these
						t.Errorf("the ACL denied %s", entry.Object)
					}
				}
			}
		})
	}
}

func TestDeniedCommandIsReportedByName(t *testing.T) {
	t.Parallel()
	acl, _ := readDocumentedACL(t)
	for _, rule := range acl {
		command, isCommand := strings.CutPrefix(rule, "+")
		if !isCommand {
			continue
		}
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			server := redistest.StartServer(t)
			setUser(t, server, append(slices.Clone(acl), "-"+command)...)
			s := startRestrictedService(t, false, server.Addr)
			// The event can precede the subscription.
			redistest.WaitUntil(t, recoveryTimeout, "an error", func() bool { return s.Snapshot().Fleet.Error != "" })
			if fleet := s.Snapshot().Fleet; fleet.Up || !regexp.MustCompile(`(?i)run (the ')?`+command+`\b`).MatchString(fleet.Error) {
				t.Errorf("snapshot = %+v, expected an error that names %s", fleet, command)
			}
		})
	}
}

func TestRevokedCommandIsOneOutageUntilItIsAllowed(t *testing.T) {
	t.Parallel()
	acl, _ := readDocumentedACL(t)
	server := redistest.StartServer(t)
	setUser(t, server, acl...)
	a, b := startRestrictedService(t, false, server.Addr), startRestrictedService(t, false, server.Addr)
	waitForReplicaCount(2, a, b)
	setUser(t, server, "-time")
	served := 0
	for start := time.Now(); time.Since(start) < time.Second; {
		served += sendInRotation(2, a, b)
	}
	_, hasRecovered := a.events.Load(observe.FleetBack)
	if fleet := a.Snapshot().Fleet; served > 33 || hasRecovered || fleet.Up || !strings.Contains(fleet.Error, "TIME") {
		t.Errorf("served %d of 30, recovered = %v, snapshot = %+v", served, hasRecovered, fleet)
	}
	setUser(t, server, "+time")
	waitForHealth(true, a, b)
}

func TestProbeRunsEveryCommandOfTheScripts(t *testing.T) {
	t.Parallel()
	probed := findInFile(t, "../../redisstore/lua/probe.lua", `\{'(\w+)'`)
	paths, _ := filepath.Glob("../../redisstore/lua/*.lua")
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) == "probe.lua" }) {
		for _, command := range findInFile(t, path, `redis\.p?call\('(\w+)'`) {
			if !slices.Contains(probed, command) {
				t.Errorf("%s runs %s, which probe.lua does not", path, command)
			}
		}
	}
}
