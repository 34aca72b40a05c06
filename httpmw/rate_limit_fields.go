package httpmw

import (
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/rules"
)

// maxQuotaTexts bounds config.quotaTexts, since reloads may use any number of names and rates.
const maxQuotaTexts = 256

type quotaKey struct {
	name string
	rate rules.Rate
}

// quotaText is the part of the RateLimit fields that is the same for each request under one limit.
type quotaText struct{ quotedName, policy string }

func (c *config) getQuotaText(key quotaKey) quotaText {
	var texts map[quotaKey]quotaText
	if current := c.quotaTexts.Load(); current != nil {
		texts = *current
	}
	if text, isFound := texts[key]; isFound {
		return text
	}
	count, window := key.rate.Count, ceilSeconds(key.rate.Per)
	if rounded := time.Duration(window) * time.Second; rounded != key.rate.Per { // the window must be whole seconds
		count = int64(min(float64(count)*(float64(rounded)/float64(key.rate.Per)), 1<<62))
	}
	name := strconv.QuoteToASCII(key.name)
	updated := map[quotaKey]quotaText{key: {name, name + ";q=" + strconv.FormatInt(count, 10) + ";w=" + strconv.FormatInt(window, 10)}}
	if len(texts) < maxQuotaTexts {
		maps.Copy(updated, texts)
	}
	c.quotaTexts.Store(&updated) // an entry that a concurrent update loses is formatted again
	return updated[key]
}

// addRateLimitFields adds the IETF's "RateLimit header fields for HTTP" to h, unless quota is empty.
// Draft 12 renames draft 10's r and t to a and w, so both pairs are sent. values becomes the fields' backing array.
func (c *config) addRateLimitFields(h http.Header, quota *adapter.Quota, values *[2]string) {
	if quota.Name == "" {
		return
	}
	text := c.getQuotaText(quotaKey{quota.Name, quota.Rate})
	remaining := strconv.AppendInt(make([]byte, 0, 20), quota.Remaining, 10)
	reset := strconv.AppendInt(make([]byte, 0, 20), ceilSeconds(quota.Reset), 10)
	values[0] = text.policy
	values[1] = text.quotedName + ";r=" + string(remaining) + ";t=" + string(reset) + ";a=" + string(remaining) + ";w=" + string(reset)

	if h["Ratelimit"] == nil {
		h["Ratelimit-Policy"], h["Ratelimit"] = values[0:1:1], values[1:2:2]
	} else { // another layer has a limit too
		h["Ratelimit-Policy"], h["Ratelimit"] = append(h["Ratelimit-Policy"], values[0]), append(h["Ratelimit"], values[1])
	}
}
