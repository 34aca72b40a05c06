// Package redact removes the parts of URLs that can hold credentials from text that
// is about to be logged, exported or displayed.
package redact

import (
	"fmt"
	"regexp"
	"strings"
)

const placeholder = "REDACTED"

var (
	// userInfoPattern captures the text before the user info, and ends at its "@".
	userInfoPattern = regexp.MustCompile(strings.Join([]string{
		`(:\\?/\\?/)[^\s"/?#]*@`,                                 // a valid URL, also with JSON's escaped slashes
		`(://)[^\s"/:@\[]*:\d*[^\s"/?#\d](?:[^\s"?]*|[^\s"=]*)@`, // a password with an unescaped "/", "?" or "#"
		`(^|[\s"'(=])[^\s"'(=/:@?]*:[^\s"/@?]+@`,                 // an address without a scheme
	}, "|"))

	// queryPattern matches a URL that has a query or a fragment. A query can contain
	// spaces: a quoted URL ends at its closing quote, and any other at the first space
	// after its last parameter.
	queryPattern = regexp.MustCompile(strings.Join([]string{
		`"[^\s"?#]*/[^\s"?#]*\?(?:[^"\\\n]|\\.)*"`,
		`[^\s"?#]*[?#]\S*(?:(?: [^\s?&]+)+&[^\s=]+=\S*)*`,
	}, "|"))
)

// Text replaces the user info and the query and fragment values of each URL in text
// with "REDACTED". URLs can be relative or malformed. Parameter names are preserved.
func Text(text string) string {
	if !strings.ContainsAny(text, "@?#") {
		return text
	}
	text = userInfoPattern.ReplaceAllString(text, "${1}${2}${3}"+placeholder+"@")
	return queryPattern.ReplaceAllStringFunc(text, redactQuery)
}

// redactQuery redacts one match of queryPattern, and preserves the punctuation that follows the URL.
func redactQuery(match string) string {
	queryIndex := strings.IndexAny(match, "?#") + 1
	base, rest := match[:queryIndex], match[queryIndex:]
	query := strings.TrimRight(rest, `"'\:;,.)]}>`)
	isURL := strings.Contains(query, "=") || strings.Contains(base, "/") && strings.Contains(match, "?")
	if !isURL {
		return match
	}
	parameters := strings.Split(query, "&")
	for i, parameter := range parameters {
		// A parameter without a value can be a token, and a trailing "=" its base64 padding.
		if name, value, _ := strings.Cut(parameter, "="); strings.Trim(value, "=") != "" && !strings.ContainsAny(name, "?#") {
			parameters[i] = name + "=" + placeholder
		} else if parameter != "" {
			parameters[i] = placeholder
		}
	}
	return base + strings.Join(parameters, "&") + rest[len(query):]
}

// Error returns an error that wraps err and whose message is redacted by [Text]. It
// returns err itself if err is nil or there is nothing to redact.
func Error(err error) error {
	message := fmt.Sprint(err) // recovers if the Error method panics
	if redacted := Text(message); redacted != message {
		return &redactedError{message: redacted, cause: err}
	}
	return err
}

type redactedError struct {
	message string
	cause   error
}

func (e *redactedError) Error() string { return e.message }
func (e *redactedError) Unwrap() error { return e.cause }
