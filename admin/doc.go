// Package admin is the operator interface of a [seawall.Guard]: a live page that
// shows which calls are rejected and why, with controls for feature flags, tiers,
// circuit breakers, rate limits and the cache, and a JSON API for the same.
//
//	mux.Handle("/seawall/", admin.Handler(g, admin.Token(os.Getenv("ADMIN_TOKEN"))))
//
// The handler denies access by default. It admits only requests that have a [Token]
// or pass the program's own check ([Authorize]). Serve it outside httpmw.Middleware,
// preferably on a private port, so that it stays available during an overload.
//
// The handler works under any path prefix. A path that ends in one of these is the
// API, and any other is the page:
//
//	GET  api/snapshot   the Guard's state, an observe.Snapshot
//	GET  api/rules      the active rules and their digest
//	GET  api/overrides  the active overrides
//	POST api/overrides  sets or removes an override
//
// docs/operations.md has the details and a runbook.
package admin
