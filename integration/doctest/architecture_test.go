package doctest_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/integration/doctest"
)

// The rows of the diagram in docs/architecture.md, from the bottom.
const (
	layerTypes = iota
	layerMechanisms
	layerPolicy
	layerEngine
	layerGuard
	layerAdapters
	layerRouters
	layerPrograms
)

// findLayer returns the row of the package in dir.
func findLayer(t *testing.T, dir string) int {
	top, _, _ := strings.Cut(dir, "/")
	switch {
	case slices.Contains([]string{"adapter", "rules", "verdict", "internal/pattern", "internal/enum"}, dir):
		return layerTypes
	case dir == "internal/policy":
		return layerPolicy
	case dir == "internal/engine":
		return layerEngine
	case top == "internal" || top == "observe" || top == "fallback":
		return layerMechanisms
	case dir == ".":
		return layerGuard
	case slices.Contains([]string{"httpmw", "grpcmw", "connectmw", "admin", "redisstore"}, dir):
		return layerAdapters
	case dir == "ginmw" || dir == "echomw":
		return layerRouters
	case top != "cmd" && top != "examples" && top != "integration":
		t.Errorf("%s is not in the diagram", dir)
	}
	return layerPrograms
}

// parseSources parses the non-test files for all platforms, and returns them by path.
func parseSources(t *testing.T) map[string]*ast.File {
	files := map[string]*ast.File{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if (name == "bench" || name == ".git") && entry.IsDir() { // in a worktree, .git is a file
			return fs.SkipDir
		}
		if err == nil && path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") {
			files[name], err = parser.ParseFile(token.NewFileSet(), path.Join(root, name), nil, parser.ParseComments)
		}
		return err
	})
	if err != nil || files["guard.go"] == nil {
		t.Fatalf("guard.go was not parsed, or the walk failed: %v", err)
	}
	return files
}

func TestImportsFollowLayers(t *testing.T) {
	for name, file := range parseSources(t) {
		from := findLayer(t, path.Dir(name))
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			dir, isInModule := strings.CutPrefix(imported, doctest.Module)
			if !isInModule {
				continue
			}
			// One adapter may not use another, or it would link the other's libraries.
			if to := findLayer(t, path.Clean("."+dir)); to > from || to == from && (to == layerAdapters || to == layerRouters) {
				t.Errorf("%s imports %s, which is not below it", name, imported)
			}
		}
	}
}

func TestNoPackageHasInitFunction(t *testing.T) {
	for name, file := range parseSources(t) {
		if ast.IsGenerated(file) { // protoc output, in examples and tests
			continue
		}
		for _, decl := range file.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok && fn.Recv == nil && fn.Name.Name == "init" {
				t.Errorf("%s has an init function", name)
			}
		}
	}
}

func TestHTTPProgramLinksNoOptionalDependency(t *testing.T) {
	optionalDependencies := []string{
		"github.com/gin-gonic/", "github.com/labstack/", "connectrpc.com/",
		"google.golang.org/grpc", "google.golang.org/protobuf", "github.com/redis/", "github.com/go-chi/",
		"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/exporters",
	}
	for _, linked := range doctest.RunGoList(t, "-deps", doctest.Module+"/httpmw", doctest.Module+"/admin") {
		if slices.ContainsFunc(optionalDependencies, func(prefix string) bool { return strings.HasPrefix(linked, prefix) }) {
			t.Errorf("a program that imports httpmw and admin links %s", linked)
		}
	}
}
