package source_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/source"
)

func readResponse(t *testing.T, status int, body string) (string, error) {
	data, err := source.NewURL(startServer(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})+"?accessToken=s3cret", nil).Read(t.Context())
	return string(data), err
}

func TestURLUnwrapsNacosEnvelope(t *testing.T) {
	for body, expected := range map[string]string{
		`{"code":0,"message":"success","data":{"resultCode":200,"errorCode":0,"message":null,"content":"edge: {}\n","success":true}}`: "edge: {}\n",
		`{"code":0,"message":"success","data":{"content":"{\"edge\":{}}","contentType":"json"}}`:                                      `{"edge":{}}`,
		`{"code":0,"message":"success","data":"edge: {}"}`:                                                                            "edge: {}",
	} {
		if got, err := readResponse(t, http.StatusOK, body); got != expected || err != nil {
			t.Errorf("%s: got %q, %v", body, got, err)
		}
	}
}

func TestURLPreservesJSONRules(t *testing.T) {
	for _, body := range []string{`{}`, `{"policies":{"code":{"message":"data"}}}`, `{edge: {}}`} {
		if got, err := readResponse(t, http.StatusOK, body); got != body || err != nil {
			t.Errorf("%s: got %q, %v", body, got, err)
		}
	}
}

func TestURLReportsNacosError(t *testing.T) {
	for _, c := range []struct {
		status         int
		body, expected string
	}{
		{200, `{"code":20004,"message":"resource not found","data":null}`, `error code 20004: "resource not found"`},
		{403, `{"code":10001,"message":"access denied","data":"token s3cret"}`, `status 403 Forbidden: error code 10001: "access denied"`},
		{200, `{"code":0,"data":{"errorCode":300,"message":"config data not exist","content":"{}"}}`, `error code 300: "config data not exist"`},
		{200, `{"code":0,"message":"success","data":null}`, "no data.content"},
		{200, `{"code":0,"message":"success","data":{"content":null}}`, "no data.content"},
		{200, `{"code":1,"message":"a\nb ?accessToken=s3cret"}`, `"a\nb ?..."`},
		{500, `{"code":0,"data":{"content":"{}"}}`, "status 500"},
	} {
		_, err := readResponse(t, c.status, c.body)
		if err == nil || !strings.Contains(err.Error(), c.expected) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, expected an error with %s", c.body, err, c.expected)
		}
	}
}
