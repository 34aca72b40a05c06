package admin

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const (
	// refreshHeader marks the script's requests, which need only the dynamic part of the page.
	refreshHeader = "Seawall-Refresh"
	// maxDetailedRows limits the rows of a list that have charts and controls.
	maxDetailedRows = 30
)

// layoutView is the data of the header of every authenticated page.
type layoutView struct {
	Host     string
	Operator operator
}

// pageView is the data of the main page.
type pageView struct {
	layoutView
	observe.Snapshot
	FormError   string // why the submitted form was rejected
	Filter      string
	Alerts      alertList
	PolicyRows  truncatedList[policyView]
	FeatureRows truncatedList[observe.Feature]
	EventRows   []observe.Event
}

func (h *handler) getPage(w http.ResponseWriter, r *http.Request, user operator) {
	if r.URL.Query().Has("rules") {
		h.renderTemplate(w, http.StatusOK, "rules", struct {
			layoutView
			rulesView
		}{layoutView{h.hostname, user}, h.readRules()})
		return
	}
	h.renderPage(w, r, user, nil)
}

func (h *handler) postForm(w http.ResponseWriter, r *http.Request, user operator) {
	err := r.ParseForm()
	switch {
	case err != nil:
		h.renderPage(w, r, user, err)
	case r.PostForm.Has("token"): // from a sign-in form that was left open in another tab
		h.signIn(w, r)
	case r.PostForm.Has("signout"):
		h.signOut(w, r)
	default:
		if err := h.applyOverride(parseOverrideForm(r.PostForm), user); err != nil {
			h.renderPage(w, r, user, err)
			return
		}
		redirectToPage(w, r)
	}
}

func parseOverrideForm(form url.Values) overrideRequest {
	request := overrideRequest{For: form.Get("for")}
	request.Kind, request.Name, request.Limit = rules.OverrideKind(form.Get("kind")), form.Get("name"), form.Get("limit")
	if form.Has("value") {
		request.Value = new(form.Get("value"))
	}
	return request
}

func (h *handler) renderPage(w http.ResponseWriter, r *http.Request, user operator, formErr error) {
	query := r.URL.Query()
	view := newPageView(h.readSnapshot(), strings.TrimSpace(query.Get("q")), query["keep"])
	view.layoutView = layoutView{h.hostname, user}
	status, templateName := http.StatusOK, "page"
	if formErr != nil {
		status, view.FormError = getErrorStatus(formErr), strings.TrimPrefix(formErr.Error(), "seawall: ")
	}
	if r.Header.Get(refreshHeader) != "" {
		templateName = "live"
	}
	h.renderTemplate(w, status, templateName, view)
}

// newPageView lists the rows that match filter. The rows in pinnedNames, which the
// operator has open or focused, are always detailed.
func newPageView(s observe.Snapshot, filter string, pinnedNames []string) pageView {
	policies := newPolicyViews(s)
	scoreRow := func(name string, score float64, searchTexts ...string) (float64, bool) {
		if strings.EqualFold(name, filter) || slices.Contains(pinnedNames, name) {
			score = math.MaxFloat64
		}
		return score, strings.Contains(strings.ToLower(name+"\n"+strings.Join(searchTexts, "\n")), strings.ToLower(filter))
	}
	return pageView{
		Snapshot:  s,
		Filter:    filter,
		Alerts:    findAlerts(s, policies),
		EventRows: deduplicateEvents(s.Events),
		PolicyRows: truncateList(policies, func(p policyView) (float64, bool) {
			return scoreRow(p.Name, p.sortScore(), slices.Concat(p.Inbound, p.Outbound)...)
		}),
		FeatureRows: truncateList(s.Features, func(f observe.Feature) (float64, bool) {
			if f.State != fallback.On || f.Forced {
				return scoreRow(f.Name, 1, f.Owner)
			}
			return scoreRow(f.Name, 0, f.Owner)
		}),
	}
}

// truncatedList splits a list into the items with the highest scores, which are
// detailed, and the remaining ones, of which only names are shown. Both keep the
// original order, so that a button does not move when the scores change.
type truncatedList[T any] struct{ Detailed, Remaining []T }

func truncateList[T any](items []T, scoreItem func(T) (score float64, included bool)) truncatedList[T] {
	var indexes []int
	scores := make([]float64, len(items))
	for i, item := range items {
		var included bool
		if scores[i], included = scoreItem(item); included {
			indexes = append(indexes, i)
		}
	}
	slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	selectItems := func(indexes []int) (selected []T) {
		slices.Sort(indexes)
		for _, i := range indexes {
			selected = append(selected, items[i])
		}
		return selected
	}
	count := min(len(indexes), maxDetailedRows)
	return truncatedList[T]{Detailed: selectItems(indexes[:count]), Remaining: selectItems(indexes[count:])}
}

// deduplicateEvents returns every state change, but only the latest of equal per-call
// events, so that a traffic spike does not hide a trip.
func deduplicateEvents(events []observe.Event) (unique []observe.Event) {
	seen := make(map[observe.Event]bool)
	for _, e := range events {
		key := observe.Event{Kind: e.Kind, Policy: e.Policy, Subject: e.Subject, Step: e.Step, Cause: e.Cause, DryRun: e.DryRun}
		if !isPerCallEvent(e) || !seen[key] {
			unique = append(unique, e)
		}
		seen[key] = true
	}
	return unique
}

func isPerCallEvent(e observe.Event) bool {
	return e.Kind == observe.Block || e.Kind == observe.Retry || e.Kind == observe.Degrade && e.Step != verdict.StepTier
}
