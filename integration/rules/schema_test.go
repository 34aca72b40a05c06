package rules_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/seawall-go/seawall/rules"
)

func TestSchemaAcceptsValidAndRejectsInvalidRules(t *testing.T) {
	compiled, err := jsonschema.NewCompiler().Compile("../../docs/seawall.schema.json")
	requireNoError(t, err)
	shopRules, err := os.ReadFile("../../testdata/shop.yaml")
	requireNoError(t, err)
	set, err := rules.Parse(shopRules)
	requireNoError(t, err)
	resolved, err := set.Resolve()
	requireNoError(t, err)
	for _, text := range []string{
		string(shopRules), string(resolved.YAML()), "{}",
		"edge: {trusted_proxies: private}", "edge: {trusted_proxies: [private, 203.0.113.0/24]}",
		formatLastGood("by: cookie:a"), formatLastGood("by: [header:a, key:b], public: false"), formatLastGood("shared: true, public: true"),
	} {
		if err := compiled.Validate(convertYAMLToJSON(t, text)); err != nil {
			t.Error(err)
		}
	}
	for _, keys := range []string{
		"timeuot: 1s", "timeout: 30", "breaker: {errors: 50}", "limits: [{by: ip}]", "priority: high",
		"last_good: {by: ip}", "last_good: {by: [key]}", "last_good: {public: true}", "last_good: {shared: true, public: true, by: key:a}",
	} {
		if compiled.Validate(convertYAMLToJSON(t, formatPolicy(keys))) == nil {
			t.Errorf("the schema accepts %s", keys)
		}
	}
}

func formatPolicy(keys string) string { return "policies: {p: {" + keys + "}}" }

func formatLastGood(keys string) string { return formatPolicy("last_good: {" + keys + "}") }

// convertYAMLToJSON returns the value that decoding the equivalent JSON would produce.
func convertYAMLToJSON(t *testing.T, text string) any {
	t.Helper()
	var value any
	requireNoError(t, yaml.Load([]byte(text), &value))
	data, err := json.Marshal(value)
	requireNoError(t, err)
	value, err = jsonschema.UnmarshalJSON(bytes.NewReader(data))
	requireNoError(t, err)
	return value
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
