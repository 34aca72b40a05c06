package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

func (h *handler) getSnapshot(w http.ResponseWriter, _ *http.Request, _ operator) {
	writeJSON(w, http.StatusOK, h.readSnapshot())
}

func (h *handler) getRules(w http.ResponseWriter, _ *http.Request, _ operator) {
	writeJSON(w, http.StatusOK, h.readRules())
}

func (h *handler) getOverrides(w http.ResponseWriter, _ *http.Request, _ operator) {
	// The slice is never nil, so that an empty list is encoded as [] and not null.
	writeJSON(w, http.StatusOK, append([]rules.Override{}, h.guard.Snapshot().Overrides...))
}

func (h *handler) postOverride(w http.ResponseWriter, r *http.Request, user operator) {
	request, err := decodeOverrideRequest(r.Body)
	if err == nil {
		err = h.applyOverride(request, user)
	}
	if err != nil {
		writeError(w, getErrorStatus(err), err.Error())
		return
	}
	h.getOverrides(w, r, user)
}

// readSnapshot omits the errors of individual calls. The Guard redacts their URLs,
// but they can quote any other client data. Spans include them.
func (h *handler) readSnapshot() observe.Snapshot {
	snapshot := h.guard.Snapshot()
	for i, e := range snapshot.Events {
		if e.Kind != observe.Reject && e.Kind != observe.FleetLost {
			snapshot.Events[i].Err = nil
		}
	}
	return snapshot
}

// rulesView is the active rules, with possible credentials redacted.
type rulesView struct {
	Digest string `json:"digest"`
	YAML   string `json:"yaml"`
}

func (h *handler) readRules() rulesView {
	set := h.guard.Rules() // a deep copy
	digest := set.Digest()
	redactExceptions(set.Edge.Limits)
	for _, policy := range set.Policies {
		redactExceptions(policy.Limits)
	}
	return rulesView{Digest: digest, YAML: string(set.YAML())}
}

// redactExceptions replaces the keys of Except if they can be client credentials, as
// in a limit by API key.
func redactExceptions(limits []rules.Limit) {
	for i, limit := range limits {
		if len(limit.Except) == 0 || !slices.ContainsFunc(limit.By, canBeCredential) {
			continue
		}
		redacted := make(map[string]rules.Rate, len(limit.Except))
		for index, key := range slices.Sorted(maps.Keys(limit.Except)) {
			redacted[fmt.Sprintf("(hidden %d)", index+1)] = limit.Except[key]
		}
		limits[i].Except = redacted
	}
}

func canBeCredential(key rules.Key) bool {
	kind, _ := key.Split()
	return !slices.Contains([]rules.KeyKind{rules.ByIP, rules.ByRoute, rules.ByHost, rules.ByPath}, kind)
}

// overrideRequest is an override as a form or the API submits it.
type overrideRequest struct {
	rules.Override
	// Value is a pointer to distinguish a missing field from "", which removes the override.
	Value *string `json:"value"`
	// For is a duration such as "15m", as an alternative to Until.
	For string `json:"for"`
}

// decodeOverrideRequest rejects unknown fields, so that a misspelled "for" cannot make an override permanent.
func decodeOverrideRequest(body io.Reader) (request overrideRequest, err error) {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, fmt.Errorf("the request body is not an override: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return request, errors.New("the request body must contain one override and nothing else")
	}
	return request, nil
}

// applyOverride passes request to the Guard, which validates its kind, name and value.
func (h *handler) applyOverride(request overrideRequest, user operator) error {
	if request.Value == nil {
		return errors.New(`"value" is missing: set it, or use "" to remove the override`)
	}
	override := request.Override
	override.Value, override.By = *request.Value, normalizeName(cmp.Or(user.Name, request.By, "admin"))
	if request.For != "" {
		duration, err := time.ParseDuration(request.For)
		switch {
		case err != nil || duration <= 0:
			return fmt.Errorf(`"for" is %q: use a duration such as 15m or 2h`, request.For)
		case !override.Until.IsZero():
			return errors.New(`set "for" or "until", not both`)
		}
		override.Until = time.Now().Add(duration)
	}
	return h.guard.Override(override)
}

// getErrorStatus returns the status for a request that could not be decoded or applied.
func getErrorStatus(err error) int {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusBadRequest
}

func writeError(w http.ResponseWriter, status int, message string) {
	writeJSON(w, status, map[string]string{"error": message})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	body, err := json.Marshal(value)
	writeResponse(w, status, "application/json", append(body, '\n'), err)
}
