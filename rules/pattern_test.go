package rules_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/seawall-go/seawall/rules"
)

func patternFile(key, text string) string {
	return "policies:\n  p:\n    " + key + ": " + strconv.Quote(text)
}

func TestResolveTranslatesOtherRouterSyntax(t *testing.T) {
	for text, expected := range map[string][]string{
		"GET /users/:id":             {"GET /users/{id}"},
		"a.test:80/:user/x/:post_2/": {"a.test:80/{user}/x/{post_2}/"},
		"/users/<id>":                {"/users/{id}"},
		"/users/<string:id>":         {"/users/{id}"},
		"/users/[id]":                {"/users/{id}"},
		"/files/*filepath":           {"/files/{filepath...}"},
		"/files/:rest*":              {"/files/{rest...}"},
		"/files/<path:rest>":         {"/files/{rest...}"},
		"/files/[...rest]":           {"/files/{rest...}"},
		"/files/{*rest}":             {"/files/{rest...}"},
		"/files/{rest:.*}":           {"/files/{rest...}"},
		"/files/{rest:path}":         {"/files/{rest...}"},
		"/files/*":                   {"/files/"},
		"/files/**":                  {"/files/"},
		"/files/.*":                  {"/files/"},
		"/*":                         {"/"},
		" GET /a":                    {"GET /a"},
		"GET /a \n":                  {"GET /a"},
		"get /a":                     {"GET /a"},
		"Purge /a":                   {"PURGE /a"},
		"ANY /a":                     {"/a"},
		"all /a":                     {"/a"},
		"* /a":                       {"/a"},
		"GET|POST /:id":              {"GET /{id}", "POST /{id}"},
		"GET,POST /a":                {"GET /a", "POST /a"},
		"get, post a.test/a":         {"GET a.test/a", "POST a.test/a"},
		"GET POST /a":                {"GET /a", "POST /a"},
		"GET/POST /a":                {"GET /a", "POST /a"},
		"(GET | HEAD | PROPFIND) /a": {"GET /a", "HEAD /a", "PROPFIND /a"},
	} {
		t.Run(text, func(t *testing.T) {
			set := mustParse(t, patternFile("inbound", text))
			resolved := mustResolve(t, set)
			assertEqual(t, resolved.Policies["p"].Inbound, expected)
			assertEqual(t, mustResolve(t, resolved), resolved)
			assertEqual(t, set.Digest(), rules.Set{Policies: map[string]rules.Policy{"p": {Inbound: expected}}}.Digest())
			assertEqual(t, mustResolve(t, mustParse(t, patternFile("outbound", text))).Policies["p"].Outbound, expected)
			assertEqual(t, mustResolve(t, rules.Set{Edge: rules.Edge{Exempt: []string{text}}}).Edge.Exempt, expected)
		})
	}
}

func TestResolvePreservesServeMuxPatterns(t *testing.T) {
	for _, text := range []string{
		"/v1/items:batch", "/at/12:30", "/hosts/::1", "/%3Aid", "/%2A", "/odata/$metadata", "/Items(1)", "/users/auth0|7", "/c++", "/@me",
		"/a[0]", "GET  /a", "GET\t/a", " /a", "/{id}/{rest...}", "/{$}", "/shop.Stock/Get",
		"PROPFIND /a", "MKCOL /a", "LOCK /a", "QUERY /a", "PURGE /a", "BAN /a", "LIST /a", "TRACK /a", "M-SEARCH /a", "REINDEX /a",
		"localhost/a", "api:8080/a", "api./a", "[::1]/a", "Shop.Example.Com/Get", "10.0.0.1/",
	} {
		assertEqual(t, mustResolve(t, mustParse(t, patternFile("inbound", text))).Policies["p"].Inbound, []string{text})
	}
	for _, text := range []string{"catalog/", "GET catalog/items/{id}", "Catalog/Items"} {
		assertEqual(t, mustResolve(t, mustParse(t, patternFile("outbound", text))).Policies["p"].Outbound, []string{text})
	}
}

func TestAmbiguousPatternReportsLineAndSpelling(t *testing.T) {
	for text, expected := range map[string]string{
		"GETT /api":          "write GET",
		"PSOT /api":          "write POST",
		"del /api":           "write DELETE",
		"OPTION /api":        "write OPTIONS",
		"GET|POTS /api":      "write POST",
		"GET api /users":     "one pattern for each method",
		"GRPC /shop.Stock/":  "remove it",
		"GET:/api":           `write "GET /api"`,
		"get/api":            `write "GET /api"`,
		"api/7":              `write "/api/7" for a path, or "api./7" for a host`,
		"GET api/":           `write "GET /api/" for a path, or "GET api./" for a host`,
		"shop.Stock/Get":     `write "/shop.Stock/Get" for a gRPC service, or "shop.stock/Get" for a host`,
		"/u/{id:[0-9]+}":     "write {id}",
		"/u/{id:[^/]+}":      "write {id}",
		"/u/<int:id>":        "write {id}",
		`/u/:id(\d+)`:        "write {id}",
		"/u/:id<int>":        "write {id}",
		"/u/:id?":            "write {id}",
		"/u/:id.json":        "write {id}",
		"/u/report.:format":  "write {format}",
		"/u/user-<id>":       "write {id}",
		"/u/*/orders":        "write {name}",
		"/u/*.js":            "write {name}",
		"/api*":              "end the path with /",
		"/u/[0-9]+":          "write {name}",
		`/u/\d+`:             "write {name}",
		"/(users|accounts)":  "write {name}",
		"/files/*rest/more":  "must come last",
		"/users/:id/pet/:id": "rename one",
	} {
		t.Run(text, func(t *testing.T) {
			_, err := rules.Parse([]byte(patternFile("inbound", text)))
			assertOneProblem(t, err, expected)
			assertOneProblem(t, err, "line 3: policies.p.inbound[0]: ")
		})
	}
	_, err := rules.Parse([]byte("edge: {exempt: internal/health}"))
	assertOneProblem(t, err, `write "/internal/health"`)
}

func TestTranslatedPatternDefinesWildcardsAndConflicts(t *testing.T) {
	mustParse(t, policyFile("inbound: 'GET /users/:id', limits: {quota: 1/m, by: 'path:id'}"))
	_, err := rules.Parse([]byte("policies:\n  a: {inbound: 'GET|POST /u/:id'}\n  b: {inbound: 'POST /u/{name}'}"))
	assertOneProblem(t, err, "the other is policies.a.inbound[0], on line 2")
}

func TestOneListMayHaveBothSpellingsOfPattern(t *testing.T) {
	set := mustParse(t, policyFile("inbound: ['GET|POST /u/:id', 'GET /u/{id}', 'POST /u/<id>']"))
	assertEqual(t, mustResolve(t, set).Policies["p"].Inbound, []string{"GET /u/{id}", "POST /u/{id}"})
}

func TestPatternLimitCountsEachMethod(t *testing.T) {
	patterns := make([]string, 50_001)
	for i := range patterns {
		patterns[i] = fmt.Sprintf("GET|POST /%d", i)
	}
	_, err := rules.Set{Edge: rules.Edge{Exempt: patterns}}.Resolve()
	assertOneProblem(t, err, "more than 100000 exempt patterns")
}
