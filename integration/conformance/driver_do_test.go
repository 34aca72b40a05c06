package conformance

import (
	"context"
	"database/sql"
	"errors"
	"net/http"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/verdict"
)

var functionDriver = driver{
	name: "do", behavesLike: function,
	binding: "read_only: true", itemKey: "key", target: "ann/1",
	connect: func(f *fixture) func(*exchange) { return f.do },
}

func (f *fixture) do(x *exchange) {
	var info seawall.Info
	opts := []seawall.DoOption{seawall.Report(&info), seawall.Key("plan", x.plan)}
	if x.kind == idempotentWrite {
		opts = append(opts, seawall.Idempotent())
	}
	if f.classify != nil {
		opts = append(opts, seawall.Classify(func(err error) verdict.Outcome { return f.classify(getErrorStatus(err)) }))
	}
	value, err := seawall.Do(x.ctx, f.guard, policyName, x.user+"/"+x.item, func(ctx context.Context) (string, error) {
		a := x.runBackend(ctx, nil)
		if a.status != http.StatusOK {
			return "", statusError(a.status)
		}
		return a.body, nil
	}, opts...)

	x.code, x.text, x.age = getErrorStatus(err), value, info.Age
	if info.Degraded() {
		x.marker = info.String()
	}
	if x.code > http.StatusOK {
		x.text = err.Error()
	}
	x.recordError(err)
}

// statusError is a function's error. statusError(404) matches sql.ErrNoRows.
type statusError int

func (statusError) Error() string { return backendError }

func (e statusError) Is(target error) bool {
	return e == http.StatusNotFound && target == sql.ErrNoRows
}

func getErrorStatus(err error) int {
	if err == nil {
		return http.StatusOK
	}
	status, _ := errors.AsType[statusError](err)
	return int(status)
}
