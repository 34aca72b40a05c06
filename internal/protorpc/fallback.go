package protorpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// ErrNotProtobuf is why a call with other messages has no fallback.
var ErrNotProtobuf = errors.New("a fallback requires the request and the reply to be protobuf messages")

// NewFallbackFunc converts a function of a method's own messages to a [fallback.Func].
func NewFallbackFunc[Req, Reply proto.Message](fn func(context.Context, Req, verdict.Cause) (Reply, error)) fallback.Func {
	return func(ctx context.Context, call fallback.Request) (response fallback.Answer, err error) {
		var request Req
		var reply Reply
		// Bytes of another message type could decode without an error.
		if call.Method != "" || !strings.HasPrefix(call.Path, "/") || !matchesMessageTypes(call.Path, request, reply) {
			return response, fmt.Errorf("seawall: the fallback function does not have the message types of %s", call.Path)
		}
		request = request.ProtoReflect().New().Interface().(Req)
		if err := proto.Unmarshal(call.Body, request); err != nil {
			return response, err
		}
		if reply, err = fn(ctx, request, call.Cause); err != nil {
			return response, err
		}
		if !reply.ProtoReflect().IsValid() {
			return response, errors.New("seawall: the fallback function returned a nil reply")
		}
		response.Body, err = protojson.Marshal(reply)
		return response, err
	}
}

// Check resolves set, and reports each pattern, preset and default that does not fit the generated code.
func Check(set rules.Set) error {
	set, err := set.Resolve()
	if err != nil {
		return err
	}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(set.Policies)) {
		policy := set.Policies[name]
		validate := func(path string, step verdict.Step, configured *rules.Answer) {
			var response *adapter.Fallback
			if configured != nil {
				response = &adapter.Fallback{Mark: verdict.Mark{Step: step}, Status: configured.Status, Body: []byte(configured.Body)}
			}
			if err := validateMethod(path, response); err != nil {
				problems = append(problems, fmt.Errorf("seawall: policy %q: %s: %w", name, path, err))
			}
		}
		for _, text := range slices.Concat(policy.Inbound, policy.Outbound) {
			if p, err := pattern.Parse(text); err == nil {
				validate(p.Path(), verdict.StepDefault, policy.Default)
			}
		}
		for _, path := range slices.Sorted(maps.Keys(policy.Presets)) {
			validate(path, verdict.StepPreset, new(policy.Presets[path]))
		}
	}
	return errors.Join(problems...)
}
