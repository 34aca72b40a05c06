package redact_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/redact"
)

func TestTextRedactsUserInfoAndQueryValues(t *testing.T) {
	for _, tc := range []struct{ input, expected string }{
		{`Get "https://h/p?api_key=SECRET&page=2": EOF`, `Get "https://h/p?api_key=REDACTED&page=REDACTED": EOF`},
		{`Get "https://SECRET:***@h/p": EOF`, `Get "https://REDACTED@h/p": EOF`},
		{`Get "http://h/?q=a \"b\" SECRET": EOF`, `Get "http://h/?q=REDACTED": EOF`},
		{`GET /?key=SECRET failed`, `GET /?key=REDACTED failed`},
		{`GET /?q=a b c&key=SECRET failed`, `GET /?q=REDACTED&key=REDACTED failed`},
		{`GET /?filter={"a":1}&key=SECRET failed`, `GET /?filter=REDACTED&key=REDACTED failed`},
		{`bad query ?api_key=SECRET`, `bad query ?api_key=REDACTED`},
		{`(http://h/?SECRET), http://h/?U0VDUkVU==`, `(http://h/?REDACTED), http://h/?REDACTED`},
		{`http://h/?SECRET#a=b`, `http://h/?REDACTED`},
		{`http://h/cb#access_token=SECRET`, `http://h/cb#access_token=REDACTED`},
		{`http://h/?next=http://u:SECRET@i/?k=SECRET`, `http://h/?next=REDACTED`},
		{`https://u:SECRET@h?mail=a@b&key=SECRET`, `https://REDACTED@h?mail=REDACTED&key=REDACTED`},
		{`{"url":"https:\/\/u:SECRET@h\/?k=SECRET","code":5}`, `{"url":"https:\/\/REDACTED@h\/?k=REDACTED","code":5}`},
		{"a: http://h/?k=SECRET\nb: http://i/?k=SECRET", "a: http://h/?k=REDACTED\nb: http://i/?k=REDACTED"},
		{`dial redis://:SEC@RET@h:6379/0`, `dial redis://REDACTED@h:6379/0`},
		{`parse "redis://u:SE/CRET=@h"`, `parse "redis://REDACTED@h"`},
		{`parse "redis://u:SE?CRET@h"`, `parse "redis://REDACTED@h"`},
		{`dial tcp: address u:SECRET@h:6379: too many colons`, `dial tcp: address REDACTED@h:6379: too many colons`},
	} {
		if actual := redact.Text(tc.input); actual != tc.expected {
			t.Errorf("Text(%q) = %q, expected %q", tc.input, actual, tc.expected)
		}
	}
}

func TestTextPreservesTextWithoutCredentials(t *testing.T) {
	for _, text := range []string{
		"", `unknown key "rat": did you mean "rate"? See "10/s"`, "SELECT 1 WHERE id=? AND a IN (?,?)",
		"no user ada@example.com", "GET http://h:8080/users/ada@example.com", "GET http://[::1]:80/@scope/name",
		"see docs/rules.md#limits", "example.com/pkg.f({0x1?, 0x2?})\n\t/go/pkg/mod/pkg@v1.2.3/f.go:12",
	} {
		if actual := redact.Text(text); actual != text {
			t.Errorf("Text(%q) = %q", text, actual)
		}
	}
}

func TestTextRedactsRandomCredentialsAndIsIdempotent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	generateSecret := func() string {
		const alphabet = `ab1 "'\/?#@:&=;,.()%+`
		secret := make([]byte, random.IntN(6))
		for i := range secret {
			secret[i] = alphabet[random.IntN(len(alphabet))]
		}
		return "SECRET" + string(secret) + "SECRET"
	}
	for range 1000 {
		target := url.URL{
			Scheme: "https", User: url.UserPassword(generateSecret(), generateSecret()), Host: "example.com", Path: "/items",
			RawQuery: url.Values{"a": {generateSecret()}, "b": {generateSecret(), generateSecret()}}.Encode(),
		}
		for _, err := range []error{&url.Error{Op: "Get", URL: target.String(), Err: io.EOF}, fmt.Errorf("fetch %s: EOF", &target)} {
			actual := redact.Text(err.Error())
			if strings.Contains(actual, "SECRET") || !strings.Contains(actual, "example.com/items?a=") ||
				!strings.HasSuffix(actual, ": EOF") || redact.Text(actual) != actual {
				t.Fatalf("Text(%q) = %q", err, actual)
			}
		}
	}
}

func TestErrorWrapsOnlyWhenItRedacts(t *testing.T) {
	err := redact.Error(fmt.Errorf("GET /?key=SECRET: %w", io.EOF))
	if err.Error() != "GET /?key=REDACTED: EOF" || !errors.Is(err, io.EOF) {
		t.Errorf("Error = %v", err)
	}
	for _, err := range []error{nil, io.EOF, (*url.Error)(nil)} {
		if actual := redact.Error(err); actual != err { //nolint:errorlint // identity is the subject
			t.Errorf("Error(%v) = %v", err, actual)
		}
	}
}
