// Package browser tests the admin page in headless Chromium, against the real
// examples/chi program. It is here to keep the driver out of the library's go.mod.
//
// The tests skip unless chromium is on PATH. SEAWALL_REQUIRE_CHROMIUM=1 makes
// its absence a failure.
package browser
