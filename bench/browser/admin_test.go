package browser

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

const (
	commentFlag = `[id="feature:comment"]`
	productRow  = `[id="policy:product"]`
	limitField  = productRow + ` input[name=value]`
)

// The steps share one browser and one shop, and each depends on the state that the previous one leaves.
func TestAdminPageDuringOutage(t *testing.T) {
	tab := startChromium(t)
	s := startShop(t)
	for _, step := range []struct {
		name string
		run  func(page, *shop)
	}{
		{"signs in", signIn},
		{"shows an open breaker and preserves input", openBreakerWhileTyping},
		{"shows why a change is rejected", submitInvalidThenValidLimit},
		{"disables a feature", disableComments},
		{"fits a mobile viewport", checkMobileLayout},
		{"works without JavaScript", removeOverrideWithoutScripts},
		{"signs out", signOut},
		{"shows that the page is stale", stopServer},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(page{t, tab}, s) }) {
			return
		}
	}
}

func signIn(p page, s *shop) {
	p.runActions(chromedp.Navigate(s.admin))
	p.sendKeys("[name=token]", "wrong\r")
	p.waitForText(".error", "Invalid token")
	p.sendKeys("[name=operator]", "ada")
	p.sendKeys("[name=token]", s.token+"\r")
	// These two prove that the content security policy allows the script and the style.
	p.waitForText("#connection-status", "Live")
	p.waitUntil(`getComputedStyle(document.querySelector(".navbar")).position == "sticky"`)
}

func openBreakerWhileTyping(p page, s *shop) {
	p.click(productRow + " summary")
	p.sendKeys(limitField, "12")
	sendRequest(p.T, http.MethodPost, s.catalogue+"/break/dead")
	p.waitForText("#alerts", "catalogue has an open breaker")
	p.waitForText(`[id="policy:catalogue"] summary`, "probe in")
	p.waitForText("#events", "breaker opened")
	p.waitUntil(fmt.Sprintf(`document.activeElement.matches(%q) && document.activeElement.value == "12"`, limitField))
}

func submitInvalidThenValidLimit(p page, _ *shop) {
	p.runActions(chromedp.KeyEvent("\r"))
	p.waitForText("#toast", "Nothing was changed")
	p.runActions(chromedp.KeyEvent("0/s\r"))
	p.waitForText("#overrides", "120/s")
}

func disableComments(p page, s *shop) {
	assertCommentsMarker(p, s, "")
	p.click(commentFlag + " button[value=off]")
	p.waitForText("#overrides", "feature comment off")
	p.waitForText("#overrides", "by ada")
	assertCommentsMarker(p, s, "default; cause=feature-off")
}

func assertCommentsMarker(p page, s *shop, expected string) {
	p.Helper()
	if actual := sendRequest(p.T, http.MethodGet, s.url+"/products/1/comments"); actual != expected {
		p.Fatalf("Seawall-Degraded is %q, expected %q", actual, expected)
	}
}

func checkMobileLayout(p page, _ *shop) {
	p.runActions(chromedp.EmulateViewport(360, 740))
	p.waitUntil(`innerWidth == 360 && [...document.querySelectorAll("button, input, select, svg, .rate")].every(
		(e) => !e.checkVisibility() || e.getBoundingClientRect().right <= innerWidth)`)
	p.runActions(chromedp.ResetViewport())
}

func removeOverrideWithoutScripts(p page, s *shop) {
	disableScripts := func(value bool) {
		_, err := chromedp.Call(p.tab, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: value})
		if err != nil {
			p.Fatal(err)
		}
	}
	disableScripts(true)
	defer disableScripts(false)
	p.runActions(chromedp.Navigate(s.admin))
	p.click(`[id="override:feature:comment:"] button`)
	p.waitUntil(`document.querySelector('` + commentFlag + ` .is-on') && !document.querySelector("#connection-status").innerText`)
	assertCommentsMarker(p, s, "")
}

func signOut(p page, s *shop) {
	p.click("[name=signout]")
	p.waitForText("form", "Admin token")
	p.runActions(chromedp.Navigate(s.admin))
	p.waitForText("form", "Admin token")
}

func stopServer(p page, s *shop) {
	signIn(p, s)
	if err := s.process.Process.Kill(); err != nil {
		p.Fatal(err)
	}
	p.waitForText("#connection-status", "No response since")
}
