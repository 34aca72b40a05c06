package lastgood_test

import (
	"testing"
	"time"

	"github.com/seawall-go/seawall/adapter"
)

func (r *replica) storeWithHead(req *request, head adapter.ResponseHead, body string) {
	r.RecordResponse(&r.rec, req, &head, false)
	r.rec.WriteString(body)
	r.rec.Commit()
}

func TestRenewalIsReplicated(t *testing.T) {
	runWithRemote(t, "until a write", func(t *testing.T, m *memoryRemote, a *replica) {
		header := fields("Etag", `"a"`)
		a.storeWithHead(a.beginRequest(anonymousRequest), adapter.ResponseHead{Status: 200, Header: header}, "good")
		for range 10 {
			time.Sleep(time.Minute)
			a.storeWithHead(a.beginRequest(anonymousRequest), adapter.ResponseHead{Status: 304, Header: header}, "")
		}
		waitForReplication()
		b := m.addReplica(t)
		b.assertBody(anonymousRequest, "good")

		inFlight := a.beginRequest(anonymousRequest)
		time.Sleep(time.Millisecond)
		b.invalidateURL(anonymousRequest.Path, "")
		a.storeWithHead(inFlight, adapter.ResponseHead{Status: 304, Header: header}, "")
		waitForReplication()
		a.assertBody(anonymousRequest, miss)
		b.assertBody(anonymousRequest, miss)
	})
}
