package lastgood

import "net/http"

func isRedirect(status int) bool { return status >= http.StatusMultipleChoices }

// admitRedirect reports whether a redirect may be stored, and restricts t for it.
//
// A redirect has just invalidated its own request's entries, so its entry is ordered
// after that, at entryTime. A write or a purge since the request began still supersedes it.
func (s *Store) admitRedirect(k *keyBuilder, req *Request, status int, t *CacheControl) (entryTime logicalTime, isAdmitted bool) {
	if status != http.StatusMovedPermanently && status != http.StatusPermanentRedirect {
		if !t.hasFreshness {
			return entryTime, false
		}
		// It may lead one caller to a sign-in page, whatever the policy says about credentials.
		t.Private = t.Private || !t.Public && req.hasCredentials(k)
	}
	k.buildBase(req, visibilityShared)
	tags := getTags(k.getGroupNames(req))
	tags[byVariantGroup] = tags[byPath]
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	return s.nextLogicalTime(s.clock.Now()), s.index.invalidationLog.isCertainlyValid(req.Policy, tags, s.getRequestTime(req))
}
