// Package doctest reads the README and docs/ for the tests that check them against
// the code: Go blocks compile, YAML blocks are valid rules, links resolve, and
// imports follow the layers in docs/architecture.md.
package doctest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Page is one Markdown file.
type Page struct {
	Path string
	// Prose is the text outside the code blocks.
	Prose  string
	Blocks []Block
}

// Block is one fenced code block.
type Block struct {
	Path string
	// Line is the line of the page on which Code starts.
	Line           int
	Language, Code string
}

// ReadPages reads the Markdown files in root and in root/docs.
func ReadPages(t *testing.T, root string) []Page {
	t.Helper()
	var pages []Page
	for _, glob := range []string{"*.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(root, glob))
		if err != nil || len(paths) == 0 {
			t.Fatalf("no %s in %s: %v", glob, root, err)
		}
		for _, path := range paths {
			pages = append(pages, ReadPage(t, path))
		}
	}
	return pages
}

// ReadBlocks returns the code blocks in language from all pages of [ReadPages].
func ReadBlocks(t *testing.T, root, language string) []Block {
	t.Helper()
	var blocks []Block
	for _, page := range ReadPages(t, root) {
		for _, b := range page.Blocks {
			if b.Language == language {
				blocks = append(blocks, b)
			}
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("the documentation has no %s blocks", language)
	}
	return blocks
}

// ReadPage reads the Markdown file at path.
func ReadPage(t *testing.T, path string) Page {
	t.Helper()
	page := Page{Path: path}
	var current *Block
	for i, line := range strings.SplitAfter(ReadText(t, path), "\n") {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && current == nil:
			current = &Block{Path: path, Line: i + 2, Language: language}
		case fence:
			page.Blocks, current = append(page.Blocks, *current), nil
		case current != nil:
			current.Code += line
		default:
			page.Prose += line
		}
	}
	if current != nil {
		t.Fatalf("%s:%d: the code block has no closing fence", path, current.Line)
	}
	return page
}

// ReadText returns the content of the file at path, with CRLF converted to LF.
func ReadText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}
