package doctest

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// NeedsBench reports whether the block uses a package that only the bench module requires.
func (b Block) NeedsBench() bool { return strings.Contains(b.Code, "otelgrpc.") }

// TypeCheck returns the type errors in blocks, except for unused variables. A block
// is a complete file, or statements that may use the prelude. Imports are resolved
// in the workspace, because some blocks use the examples module.
func TypeCheck(t *testing.T, blocks []Block) []error {
	t.Helper()
	fset := token.NewFileSet()
	files, imported := make([]*ast.File, len(blocks)), map[string]bool{}
	for i, b := range blocks {
		files[i] = parseBlock(t, fset, b)
		for _, spec := range files[i].Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			imported[path] = true
		}
	}

	exports := map[string]string{}
	for _, line := range RunGoList(t, append([]string{"-export", "-f", "{{.ImportPath}} {{.Export}}"}, slices.Sorted(maps.Keys(imported))...)...) {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	var typeErrors []error
	config := types.Config{
		Importer: importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }),
		Error: func(err error) {
			if !strings.Contains(err.Error(), "declared and not used") {
				typeErrors = append(typeErrors, err)
			}
		},
	}
	for _, file := range files {
		_, _ = config.Check("main", fset, []*ast.File{file}, nil) // config.Error receives every error
	}
	return typeErrors
}

// parseBlock parses b as a file. Positions refer to lines of b's page.
func parseBlock(t *testing.T, fset *token.FileSet, b Block) *ast.File {
	t.Helper()
	mustParseFile := func(source string) *ast.File {
		file, err := parser.ParseFile(fset, "prelude", source, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		return file
	}
	page := filepath.Base(b.Path)
	code := fmt.Sprintf("//line %s:%d\n%s", page, b.Line, b.Code)
	if strings.HasPrefix(b.Code, "package ") {
		return mustParseFile(code)
	}
	body := prelude + pagePreludes[page] + "\nfunc _() error {\n" + code + "return nil\n}\n"
	return mustParseFile("package main\n" + generateImports(mustParseFile("package main\n"+body)) + body)
}

// generateImports returns an import declaration for each entry of packages that file references.
func generateImports(file *ast.File) string {
	declarations := map[string]bool{}
	for node := range ast.Preorder(file) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if name, ok := selector.X.(*ast.Ident); ok && packages[name.Name] != "" {
				declarations[fmt.Sprintf("import %s %q\n", name.Name, packages[name.Name])] = true
			}
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(declarations)), "")
}

// RunGoList runs go list with args, and returns the lines of its output.
func RunGoList(t *testing.T, args ...string) []string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}
