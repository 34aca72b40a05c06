package doctest_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/integration/doctest"
	"github.com/seawall-go/seawall/rules"
)

const root = "../.."

func TestQuickStartEqualsExample(t *testing.T) {
	blocks := doctest.ReadPage(t, root+"/README.md").Blocks
	first := slices.IndexFunc(blocks, func(b doctest.Block) bool { return b.Language == "go" })
	example := doctest.ReadText(t, root+"/examples/quickstart/main.go")
	_, program, _ := strings.Cut(example, "package main\n") // without its doc comment
	if first < 0 || blocks[first].Code != "package main\n"+program {
		t.Error("the README's first Go block differs from examples/quickstart/main.go")
	}
}

func TestGoBlocksCompile(t *testing.T) {
	blocks := slices.DeleteFunc(doctest.ReadBlocks(t, root, "go"), doctest.Block.NeedsBench)
	for _, err := range doctest.TypeCheck(t, blocks) {
		t.Error(err)
	}
}

func TestTypeErrorIsReportedAtPageLine(t *testing.T) {
	typeErrors := doctest.TypeCheck(t, []doctest.Block{{Path: "page.md", Line: 7, Code: "unused := 1\ng.Shut()\n"}})
	if len(typeErrors) != 1 || !strings.HasPrefix(typeErrors[0].Error(), "page.md:8: g.Shut undefined") {
		t.Errorf("got %v, expected only the unknown method", typeErrors)
	}
}

func TestYAMLBlocksAreValidRules(t *testing.T) {
	onlyComments := regexp.MustCompile(`^(#.*\n)+$`)
	for _, b := range doctest.ReadBlocks(t, root, "yaml") {
		if _, err := rules.Parse([]byte(b.Code)); err != nil && !onlyComments.MatchString(b.Code) {
			t.Errorf("%s:%d: %v", b.Path, b.Line, err)
		}
	}
}

func TestLinksResolve(t *testing.T) {
	relativeLink := regexp.MustCompile(`\]\(([^):]+)\)`)
	for _, page := range doctest.ReadPages(t, root) {
		for _, link := range relativeLink.FindAllStringSubmatch(page.Prose, -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page.Path
			if file != "" {
				target = filepath.Join(filepath.Dir(page.Path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page.Path, err)
			} else if anchor != "" && !slices.Contains(listAnchors(doctest.ReadPage(t, target)), anchor) {
				t.Errorf("%s: no heading for the link %s", page.Path, link[1])
			}
		}
	}
}

// listAnchors returns the anchors that GitHub generates for the headings of page.
func listAnchors(page doctest.Page) []string {
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	var names []string
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page.Prose, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestREADMEListsEveryPage(t *testing.T) {
	readme := doctest.ReadPage(t, root+"/README.md").Prose
	for _, page := range doctest.ReadPages(t, root) {
		if name := filepath.Base(page.Path); name != "README.md" && !strings.Contains(readme, name+")") {
			t.Errorf("the README has no link to %s", name)
		}
	}
}
