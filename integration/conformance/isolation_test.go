package conformance

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

// stack is an adapter together with the code around it that may hide who the caller is.
type stack struct {
	name string
	// identifiesCaller is true if private entries are stored without by or Caller.
	identifiesCaller bool
	// identifiesUnderShared is true if they are stored only under shared.
	identifiesUnderShared bool
	// looksAnonymous is true if the adapter cannot detect that a request had credentials.
	// Then shared without by or Caller correctly gives all callers one entry.
	looksAnonymous bool
	// connect installs the adapter on one replica's Guard.
	connect func(run *isolationRun, guard *seawall.Guard) sendFunc
}

type sendFunc func(*isolationRequest) isolationResponse

// identity is how a policy identifies the caller.
type identity string

const (
	identityDefault identity = "default"
	identityBy      identity = "by"
	identityCaller  identity = "Caller"
)

type backendAction uint8

const (
	actionSucceed backendAction = iota
	actionFail
	actionNotFound
	// actionOutlive succeeds, and leaves a goroutine that uses the request's writer,
	// context, body or call options while a later request is being recorded.
	actionOutlive
)

// isolationHost is the host of both replicas, and is in httptest's certificate. It is never resolved.
const isolationHost = "example.com"

var isolationUsers = []string{"alice", "bob", "carol"}

type isolationRequest struct {
	id, user, item string
	replica        int
	action         backendAction
	// lateWork receives what an actionOutlive request does after it has ended.
	lateWork chan func()
}

// isolationResponse holds the body and the owner header in content.
type isolationResponse struct{ content, marker string }

func (r *isolationRequest) isPublic() bool { return strings.HasPrefix(r.item, "public") }

// formatContent takes the user whom the backend authenticated, not r.user.
func (r *isolationRequest) formatContent(user string) string {
	if r.isPublic() {
		user = "everyone"
	}
	return fmt.Sprintf("owner=%s item=%s replica=%d;", user, r.item, r.replica)
}

// isolationRun is one configuration on two replicas that share a Redis.
type isolationRun struct {
	*testing.T
	stack    stack
	identity identity
	shared   bool

	requests sync.Map // by id
	lateWork chan func()
	// These count the fallbacks that were served.
	ownEntries, remoteEntries, defaults int
}

func TestNoCallerReceivesAnotherCallersData(t *testing.T) {
	for seed, s := range slices.Concat(httpStacks, grpcStacks) {
		for _, id := range []identity{identityDefault, identityBy, identityCaller} {
			for _, shared := range []bool{false, true} {
				if s.looksAnonymous && shared && id == identityDefault {
					continue
				}
				t.Run(fmt.Sprintf("%s/%s/shared=%t", s.name, id, shared), func(t *testing.T) {
					t.Parallel()
					run := &isolationRun{T: t, stack: s, identity: id, shared: shared, lateWork: make(chan func(), 64)}
					run.checkIsolation(rand.New(rand.NewPCG(uint64(seed), uint64(len(id)))))
				})
			}
		}
	}
}

func (run *isolationRun) checkIsolation(random *rand.Rand) {
	const minRounds, requestsPerRound = 40, 4
	redis := miniredis.RunT(run)
	var guards [2]*seawall.Guard
	var senders [2]sendFunc
	for i := range guards {
		guard, err := seawall.New(run.parseRules("0s"), seawall.WithLogger(slog.New(slog.DiscardHandler)),
			seawall.WithFleet(redisstore.New(redistest.Client(run, redis.Addr()))))
		if err != nil {
			run.Fatal(err)
		}
		run.Cleanup(func() { guard.Close() })
		guards[i], senders[i] = guard, run.stack.connect(run, guard)
	}
	defer run.runLateWork()

	deadline := time.Now().Add(20 * time.Second)
	for round := 0; !run.Failed() && (round < minRounds || !run.hasServedFallbacks()); round++ {
		if time.Now().After(deadline) {
			run.Fatalf("too few fallbacks after %d rounds: %d own entries, %d entries of the other replica, %d defaults",
				round, run.ownEntries, run.remoteEntries, run.defaults)
		}
		if round%10 == 0 { // servers buffer differently under a timeout
			for _, guard := range guards {
				if err := guard.Apply(run.parseRules(pick(random, "0s", "1m"))); err != nil {
					run.Fatal(err)
				}
			}
		}
		var requests [requestsPerRound]*isolationRequest
		var responses [requestsPerRound]isolationResponse
		var group sync.WaitGroup
		for i := range requests {
			request := run.generateRequest(random, round*requestsPerRound+i)
			requests[i] = request
			group.Go(func() { responses[i] = senders[request.replica](request) })
		}
		group.Wait()
		for i, request := range requests {
			run.checkResponse(request, responses[i])
			if len(request.lateWork) > 0 {
				run.lateWork <- <-request.lateWork
			}
		}
	}
	run.assertNoUserData("Redis", redis.Dump(), "")
}

func (run *isolationRun) parseRules(timeout string) rules.Set {
	lastGood := fmt.Sprintf("shared: %t", run.shared)
	if run.identity == identityBy {
		lastGood += `, by: ["key:user"]`
	}
	set, err := rules.Parse(fmt.Appendf(nil, `{fleet: {timeout: 5s}, policies: {p: {
		inbound: /, outbound: /, timeout: %s, last_good: {%s}, default: {body: '{"name":"default"}'}}}}`, timeout, lastGood))
	if err != nil {
		run.Fatal(err)
	}
	return set
}

func (run *isolationRun) generateRequest(random *rand.Rand, index int) *isolationRequest {
	r := &isolationRequest{
		id: strconv.Itoa(index), user: pick(random, isolationUsers...), item: pick(random, "1", "1", "11", "public"),
		replica: random.IntN(2), lateWork: make(chan func(), 1),
		action: pick(random, actionSucceed, actionSucceed, actionSucceed, actionFail, actionFail, actionFail, actionNotFound, actionOutlive),
	}
	if r.isPublic() && r.action != actionFail { // so replica 1 can get its entry only from Redis
		r.action, r.replica = actionSucceed, 0
	}
	run.requests.Store(r.id, r)
	return r
}

func (run *isolationRun) findRequest(id string) *isolationRequest {
	request, _ := run.requests.Load(id)
	return request.(*isolationRequest)
}

// runLateWork resumes the goroutines of requests that have ended, and waits for them.
func (run *isolationRun) runLateWork() {
	for {
		select {
		case work := <-run.lateWork:
			work()
		default:
			return
		}
	}
}

func (run *isolationRun) checkResponse(request *isolationRequest, response isolationResponse) {
	run.assertNoUserData(fmt.Sprintf("the response to %+v, marked %q,", *request, response.marker), response.content, request.user)
	switch step, _, _ := strings.Cut(response.marker, ";"); {
	case step == "default":
		run.defaults++
	case step != "last-good":
	case request.isPublic() && request.replica == 1 && strings.Contains(response.content, "owner=everyone item=public replica=0;"):
		run.remoteEntries++
	case strings.Contains(response.content, request.formatContent(request.user)) && !request.isPublic():
		run.ownEntries++
	}
}

func (run *isolationRun) assertNoUserData(location, content, allowedUser string) {
	for _, user := range isolationUsers {
		if user != allowedUser && strings.Contains(content, "owner="+user) {
			run.Errorf("%s has data of %s: %.200q", location, user, content)
		}
	}
}

// hasServedFallbacks reports whether the run has served each kind of fallback that its configuration allows.
func (run *isolationRun) hasServedFallbacks() bool {
	storesPrivateEntries := run.stack.identifiesCaller || run.stack.identifiesUnderShared && run.shared || run.identity != identityDefault
	return run.defaults > 0 && (run.ownEntries >= 15 || !storesPrivateEntries) && (run.remoteEntries >= 3 || !run.shared)
}

type userKey struct{}

func withUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

func getUser(ctx context.Context) string {
	user, _ := ctx.Value(userKey{}).(string)
	return user
}
