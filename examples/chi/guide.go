package main

import (
	"io"
	"os"
	"strings"
)

const guide = `The shop is at {shop}. Try these in another terminal.

Request a product, then exceed its rate limit to get 429 responses:
  curl -i {shop}/products/1
  curl -s -o /dev/null -w '%{http_code}\n' '{shop}/products/1?n=[1-200]' | sort | uniq -c

Break the catalogue in one of three ways:
  curl -X POST {catalogue}/break/dead
  curl -X POST {catalogue}/break/hung
  curl -X POST {catalogue}/break/500

The shop serves the cached product, with Seawall-Degraded and Age headers, and the breaker opens:
  sleep 1; curl -si '{shop}/products/1?n=[1-8]' | grep -E '^(HTTP|Seawall|Age)'

Recommendations fall back to a preset list. The checkout never degrades, so it fails:
  sleep 1; curl -i {shop}/recommendations
  curl -i -X POST -H 'X-User: ada' '{shop}/checkout?product=1'

Restore the catalogue. Within six seconds the breaker admits probes, and closes:
  curl -X POST {catalogue}/restore
  sleep 6; curl -si '{shop}/products/1?n=[1-3]' | grep -E '^(HTTP|Seawall|Age)'

Remove yesterday's prices. The shop uses the next tier until you restore the catalogue:
  curl -X POST {catalogue}/break/prices
  sleep 2; curl -i {shop}/products/1

Turn comments off on the admin page, or with "enabled: false" in the rules:
  curl -i {shop}/products/1/comments

Admin page  {admin}/
Token       {token}
Metrics     {admin}/metrics
Rules       {rules}

Each rejection, breaker trip and fallback is printed below, from its OpenTelemetry span. Ctrl-C stops the shop.

`

func printGuide(out io.Writer, cfg config, shopAddr, catalogueAddr, adminAddr string) {
	token := cfg.token
	if token == os.Getenv(tokenVariable) {
		token = "$" + tokenVariable // do not print the user's token
	}
	_, _ = io.WriteString(out, strings.NewReplacer(
		"{shop}", "http://"+shopAddr, "{catalogue}", "http://"+catalogueAddr, "{admin}", "http://"+adminAddr,
		"{token}", token, "{rules}", cfg.rules,
	).Replace(guide))
}
