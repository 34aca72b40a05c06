package lastgood

import (
	"slices"
	"strings"

	"github.com/seawall-go/seawall/adapter"
)

// recordRenewal handles a 304 by recording the local entry that it validates again, with the 304's
// fields. So the rules of any other response apply, for Vary, invalidations and replication too.
func (s *Store) recordRenewal(r *Recording, req *Request, head *adapter.ResponseHead, forbidsEntry bool) SkipReason {
	r.classified = false
	limits := s.getLimits(&r.keyBuilder, req)
	for _, visibility := range [...]visibilityKind{visibilityPrivate, visibilityShared} {
		var found lookupResult
		s.findLocal(&found, &r.keyBuilder, req, visibility, req.StartTime)
		stored := &found.response
		if !found.ok || visibility == visibilityShared && !limits.allowsShared(&found) || !isValidated(stored, head.Header, req.Header) {
			continue
		}
		renewed := *head
		renewed.Status, renewed.Size, renewed.Trailer = stored.Status, int64(len(stored.Body)), stored.Trailer
		renewed.Header = updateFields(stored.Header, head.Header)
		if reason := s.RecordResponse(r, req, &renewed, forbidsEntry); reason != 0 {
			return reason
		}
		// Validators are not unique across callers or variants, so the body must stay under its key.
		if r.entry != found.entry || !r.Write(stored.Body) {
			r.Discard()
			break
		}
		r.AddFields(&r.Trailer, stored.Trailer)
		return 0
	}
	return NotStorable
}

// isValidated reports whether a 304 refers to stored, by RFC 9111, 4.3.4. If the
// 304 omits a validator, the request's condition supplies it.
func isValidated(stored *adapter.Fallback, response, request adapter.Fields) bool {
	getValidator := func(name, condition string) string {
		if value := response.Get(name); value != "" {
			return value
		}
		var values []string // several of them match no entry
		for _, f := range request {
			if strings.EqualFold(f.Name, condition) {
				values = append(values, f.Value)
			}
		}
		return strings.Join(values, ",")
	}
	if isRedirect(stored.Status) {
		return false
	}
	if tag := getValidator("Etag", "If-None-Match"); tag != "" {
		return strings.TrimPrefix(tag, "W/") == strings.TrimPrefix(stored.Header.Get("Etag"), "W/")
	}
	date := getValidator("Last-Modified", "If-Modified-Since")
	return date != "" && date == stored.Header.Get("Last-Modified")
}

// updateFields returns stored with the fields of a 304 in place of its own, except those that describe the stored bytes.
func updateFields(stored, update adapter.Fields) adapter.Fields {
	update = slices.DeleteFunc(slices.Clone(update), func(f adapter.Field) bool {
		return strings.HasPrefix(strings.ToLower(f.Name), "content-")
	})
	kept := slices.DeleteFunc(slices.Clone(stored), func(f adapter.Field) bool { return update.Get(f.Name) != "" })
	return append(kept, update...)
}
