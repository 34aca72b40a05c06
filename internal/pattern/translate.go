package pattern

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var (
	standardMethods = strings.Fields("GET HEAD POST PUT PATCH DELETE CONNECT OPTIONS TRACE")
	// extensionMethods are common ones. A method that is not listed is also valid, unless it
	// resembles a standard method.
	extensionMethods = strings.Fields("QUERY SEARCH PURGE BAN LINK UNLINK LIST TRACK WATCH BATCH " +
		"PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK REPORT MERGE ACL")
	protocolNames = strings.Fields("HTTP HTTPS GRPC RPC WS WSS WEBSOCKET SSE")
)

// compileWildcard matches a whole segment in one of the forms, and captures its NAME.
func compileWildcard(forms string) *regexp.Regexp {
	return regexp.MustCompile(`^(?:` + strings.ReplaceAll(forms, "NAME", `([\pL_][\pL\d_]*)`) + `)$`)
}

var (
	// spaceInPath does not match a slash between methods, as in "GET/POST /path".
	spaceInPath = regexp.MustCompile(`(?:^|\s|\.\S*)/.*\s|/.*\s[^/]*$`)

	singleSyntax  = compileWildcard(`:NAME|<(?:str:|string:)?NAME>|\[NAME\]`)
	subtreeSyntax = compileWildcard(`\*NAME|:NAME\*|<path:NAME>|\[\.\.\.NAME\]|\{\*\*?NAME\}|\{NAME(?::\.\*|:path|=\*\*)\}`)
	// unsupportedSyntax matches a wildcard that has a constraint, is optional or is part of a
	// segment, and a glob or a regular expression.
	unsupportedSyntax = compileWildcard(`(?:.*[-.@])?:NAME.*|\{NAME[:=?].*|.*<(?:\w+:)?NAME>.*|.*(?:[*\\]|[\].]\+|\(.*\|.*\)).*`)
)

// Translate converts a pattern in the syntax of another router to one pattern per method in
// the syntax of [Parse]. It returns text unchanged if there is nothing to convert. If text
// has no exact equivalent, or has a misspelled method, the error includes the fix.
func Translate(text string) ([]string, error) {
	patterns, err := translatePattern(text)
	if err != nil {
		return nil, fmt.Errorf("pattern %q: %w", text, err)
	}
	return patterns, nil
}

func translatePattern(text string) ([]string, error) {
	start := strings.LastIndexAny(text, " \t") + 1
	prefix, methodList := text[:start], strings.TrimRight(text[:start], " \t")
	if spaceInPath.MatchString(text) {
		return nil, errors.New("the path has a space; write several patterns as a list in [ ], and a space as %20")
	}
	methods, err := translateMethods(methodList)
	if err != nil {
		return nil, err
	}
	target, err := translateTarget(text[start:])
	if err != nil {
		return nil, err
	}
	if methodList == strings.Join(methods, "") {
		return []string{prefix + target}, nil // the digest of the rules depends on the white space
	}
	for i, method := range methods {
		methods[i] = strings.TrimSpace(method + " " + target)
	}
	return methods, nil
}

// translateMethods returns the methods in list, in upper case. The method "" matches any.
func translateMethods(list string) ([]string, error) {
	methods := strings.FieldsFunc(strings.ToUpper(list), func(r rune) bool { return strings.ContainsRune("|,;/+&:()[] \t", r) })
	if len(methods) == 0 {
		return []string{list}, nil
	}
	for _, method := range methods {
		if slices.Contains(standardMethods, method) || slices.Contains(extensionMethods, method) {
			continue
		}
		switch i := slices.IndexFunc(standardMethods, func(standard string) bool { return isMisspelling(method, standard) }); {
		case method == "*" || method == "ANY" || method == "ALL":
			return []string{""}, nil
		case i >= 0:
			return nil, fmt.Errorf("%q is not a method; write %s", method, standardMethods[i])
		case slices.Contains(protocolNames, method):
			return nil, fmt.Errorf("%q is a protocol, not a method; remove it", method)
		case len(methods) > 1:
			return nil, fmt.Errorf(`%q is not a known method; write one pattern for each method, as in ["GET /path", "POST /path"]`, method)
		}
	}
	return methods, nil
}

// isMisspelling reports whether method is an abbreviation or a permutation of standard, or is
// one edit from it.
func isMisspelling(method, standard string) bool {
	if len(method) > len(standard)+1 {
		return false
	}
	return strings.HasPrefix(standard, method) || levenshtein.ComputeDistance(method, standard) == 1 ||
		slices.Equal(slices.Sorted(slices.Values([]byte(method))), slices.Sorted(slices.Values([]byte(standard))))
}

// translateTarget converts the wildcards in "host/path".
func translateTarget(target string) (string, error) {
	segments := strings.Split(target, "/")
	for i := 1; i < len(segments); i++ {
		text := segments[i]
		if !strings.ContainsAny(text, `:<[*{\+(`) {
			continue
		}
		if name, ok := matchWildcard(singleSyntax, text); ok {
			segments[i] = "{" + name + "}"
		} else if name, ok := matchWildcard(subtreeSyntax, text); ok {
			segments[i] = "{" + name + "...}"
		} else if i == len(segments)-1 && (text == "*" || text == "**" || text == ".*") {
			segments[i] = ""
		} else if name, ok := matchWildcard(unsupportedSyntax, text); ok {
			return "", fmt.Errorf("%q is not a supported wildcard; write {%s} for any one whole segment, "+
				"end the path with / for all below it, or percent-encode literal punctuation", text, cmp.Or(name, "name"))
		}
	}
	return strings.Join(segments, "/"), nil
}

func matchWildcard(syntax *regexp.Regexp, text string) (name string, ok bool) {
	groups := syntax.FindStringSubmatch(text)
	if groups == nil {
		return "", false
	}
	return cmp.Or(groups[1:]...), true
}
