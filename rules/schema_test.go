package rules_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/seawall-go/seawall/rules"
)

const (
	schemaPath    = "../docs/seawall.schema.json"
	referencePath = "../docs/rules.md"
)

type schema struct {
	Ref         string             `json:"$ref"`
	Defs        map[string]*schema `json:"$defs"`
	Description string
	Default     any
	Properties  map[string]*schema
	AnyOf       []*schema
	Additional  json.RawMessage `json:"additionalProperties"`
}

func decodeJSON[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

// convertYAMLToJSON returns the value that decoding the equivalent JSON would produce.
func convertYAMLToJSON(t *testing.T, text string) any {
	t.Helper()
	var v any
	if err := yaml.Load([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return decodeJSON[any](t, string(data))
}

// walkSections calls visit for each section struct and its schema.
func walkSections(t *testing.T, visit func(section reflect.Type, keys []string, s *schema)) {
	root := decodeJSON[*schema](t, readFile(t, schemaPath))
	var walk func(reflect.Type, *schema)
	walk = func(typ reflect.Type, s *schema) {
		switch {
		case s == nil:
		case s.Ref != "":
			walk(typ, root.Defs[strings.TrimPrefix(s.Ref, "#/$defs/")])
		case typ.Kind() == reflect.Pointer:
			walk(typ.Elem(), s)
		case typ.Kind() == reflect.Slice:
			walk(typ.Elem(), s.AnyOf[1])
		case typ.Kind() == reflect.Map:
			walk(typ.Elem(), decodeJSON[*schema](t, string(s.Additional)))
		case typ.Kind() == reflect.Struct && typ.Field(0).Tag != "":
			var keys []string
			for field := range typ.Fields() {
				keys = append(keys, field.Tag.Get("yaml"))
				walk(field.Type, s.Properties[field.Tag.Get("yaml")])
			}
			visit(typ, keys, s)
		}
	}
	walk(reflect.TypeFor[rules.Set](), root)
}

func TestSchemaMatchesStructKeys(t *testing.T) {
	walkSections(t, func(section reflect.Type, keys []string, s *schema) {
		assertEqual(t, slices.Sorted(maps.Keys(s.Properties)), slices.Sorted(slices.Values(keys)))
		assertEqual(t, string(s.Additional), "false")
		for key, property := range s.Properties {
			if property.Description == "" {
				t.Errorf("%s.%s has no description", section, key)
			}
		}
	})
}

func TestSchemaDefaultsMatchResolve(t *testing.T) {
	set := mustParse(t, policyFile("breaker: {}, retry: {}, last_good: {}, default: {}")+"\nfeatures: {f: {}}\ntiers: {t: {}}")
	resolved := convertYAMLToJSON(t, string(mustResolve(t, set).YAML()))
	defs := decodeJSON[*schema](t, readFile(t, schemaPath)).Defs
	for def, path := range map[string]string{
		"edge": "edge", "fleet": "fleet", "store": "store", "feature": "features.f", "tier": "tiers.t", "policy": "policies.p",
		"breaker": "policies.p.breaker", "retry": "policies.p.retry", "last_good": "policies.p.last_good", "answer": "policies.p.default",
	} {
		section := resolved.(map[string]any)
		for key := range strings.SplitSeq(path, ".") {
			section = section[key].(map[string]any)
		}
		for key, property := range defs[def].Properties {
			if _, nested := section[key].(map[string]any); !nested && section[key] != property.Default {
				t.Errorf("%s.%s defaults to %v, but the schema says %v", def, key, section[key], property.Default)
			}
		}
	}
}

func TestReferenceDocumentsEveryKey(t *testing.T) {
	reference := readFile(t, referencePath)
	walkSections(t, func(section reflect.Type, keys []string, _ *schema) {
		for _, key := range keys {
			if !strings.Contains(reference, "\n| `"+key+"` |") && !strings.Contains(reference, "\n### "+key+"\n") {
				t.Errorf("docs/rules.md lacks %s.%s", section, key)
			}
		}
	})
}

func TestReferenceExamplesAreValid(t *testing.T) {
	reference := readFile(t, referencePath)
	examples := regexp.MustCompile("(?s)```yaml\n([^#].*?)```").FindAllStringSubmatch(reference, -1)
	if len(examples) == 0 {
		t.Error("found no examples")
	}
	for _, example := range examples {
		mustParse(t, example[1])
	}
	if digest := mustParse(t, readShopRules(t)).Digest(); !strings.Contains(reference, "digest "+digest) {
		t.Errorf("docs/rules.md lacks the digest of shop.yaml, %s", digest)
	}
}
