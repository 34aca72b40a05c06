package main

import (
	_ "embed"
	"os"
	"path/filepath"
	"strings"
)

//go:embed seawall.yaml
var builtInRules string

// writeTemporaryRules writes builtInRules to a temporary file that the user can edit. It sets "fleet:
// true" only if useRedis is true, because that setting requires a shared store.
func writeTemporaryRules(useRedis bool) (path string, remove func(), err error) {
	text := builtInRules
	if useRedis {
		text = strings.ReplaceAll(text, "fleet: false", "fleet: true")
	}
	dir, err := os.MkdirTemp("", "seawall-shop-")
	if err != nil {
		return "", nil, err
	}
	path = filepath.Join(dir, "seawall.yaml")
	return path, func() { _ = os.RemoveAll(dir) }, os.WriteFile(path, []byte(text), 0o600)
}
