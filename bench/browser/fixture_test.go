package browser

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

const waitTimeout = 30 * time.Second

// shop is the running example, with the addresses and token that it prints.
type shop struct {
	url, catalogue, admin, token string
	process                      *exec.Cmd
}

func startShop(t *testing.T) *shop {
	t.Helper()
	program := filepath.Join(t.TempDir(), "shop.exe")
	if out, err := exec.Command("go", "build", "-C", "../..", "-o", program, "./examples/chi").CombinedOutput(); err != nil {
		t.Fatalf("building the shop: %v\n%s", err, out)
	}
	cmd := exec.CommandContext(t.Context(), program, "-addr", "127.0.0.1:0", "-traffic")
	cmd.Env = []string{"TMPDIR=" + t.TempDir()}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it

	var output string
	for lines := bufio.NewScanner(out); lines.Scan() && !strings.Contains(lines.Text(), "Ctrl-C"); {
		output += lines.Text() + "\n"
	}
	go func() { _, _ = io.Copy(io.Discard, out) }()
	findInOutput := func(pattern string) string {
		match := regexp.MustCompile(pattern).FindStringSubmatch(output)
		if match == nil {
			t.Fatalf("the shop did not print %s:\n%s", pattern, output)
		}
		return match[1]
	}
	return &shop{findInOutput(`is at (\S+)\.`), findInOutput(`(\S+)/restore`), findInOutput(`Admin page +(\S+)`), findInOutput(`Token +(\S+)`), cmd}
}

// sendRequest returns the Seawall-Degraded header of the response.
func sendRequest(t *testing.T, method, url string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	return resp.Header.Get("Seawall-Degraded")
}

func startChromium(t *testing.T) context.Context {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("SEAWALL_REQUIRE_CHROMIUM") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	opts := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WindowSize(1400, 1000), chromedp.DisableGPU, chromedp.StartTimeout(2*waitTimeout),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root it does not start otherwise
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), opts...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	return ctx
}

// page is a browser tab, controlled by one test.
type page struct {
	*testing.T
	tab context.Context
}

func (p page) runActions(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.tab, waitTimeout)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		p.Fatal(err)
	}
}

func (p page) click(selector string) {
	p.Helper()
	p.runActions(chromedp.Click(chromedp.CSS(selector)))
}

func (p page) sendKeys(selector, keys string) {
	p.Helper()
	p.runActions(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// waitUntil polls until expression is true. It ignores errors, which occur while a page is loading.
func (p page) waitUntil(expression string) {
	p.Helper()
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(100 * time.Millisecond) {
		isTrue, err := chromedp.Run(p.tab, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if isTrue {
			return
		}
		if time.Now().After(deadline) {
			text, _ := chromedp.Run(p.tab, chromedp.Evaluate[string]("document.body.innerText"))
			p.Fatalf("timed out waiting for %s (%v). Page text:\n%s", expression, err, text)
		}
	}
}

func (p page) waitForText(selector, text string) {
	p.Helper()
	p.waitUntil(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
}
