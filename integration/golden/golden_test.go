package golden_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"os"
	"path/filepath"
	"testing"
)

var record = flag.Bool("record", false, "write testdata/*.json; use only in a checkout of 82456df")

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// readGolden returns the value in testdata/name.
func readGolden[T any](t *testing.T, name string) (value T) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	requireNoError(t, err)
	requireNoError(t, json.Unmarshal(data, &value))
	return value
}

// recordGolden writes value to testdata/name if the -record flag is set.
func recordGolden[T any](t *testing.T, name string, value T) {
	t.Helper()
	if !*record {
		return
	}
	data, err := json.Marshal(value, json.Deterministic(true), jsontext.WithIndent(" "))
	requireNoError(t, err)
	requireNoError(t, os.WriteFile(filepath.Join("testdata", name), append(data, '\n'), 0o600))
}
