package source

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
)

// unwrapEnvelope returns the content or the error in a JSON response of Nacos. It returns any
// other body unchanged. A rules file is never an envelope, since it has no top-level key "code".
func unwrapEnvelope(body []byte) ([]byte, error) {
	var envelope struct {
		Code    *int           `json:"code"`
		Message string         `json:"message"`
		Data    jsontext.Value `json:"data"`
	}
	if isEnvelope := json.Unmarshal(body, &envelope) == nil && envelope.Code != nil; !isEnvelope {
		return body, nil
	}
	var data struct {
		Content   *string `json:"content"`
		ErrorCode int     `json:"errorCode"`
		Message   string  `json:"message"`
	}
	// In the v2 API, data is the content itself.
	isDecoded := json.Unmarshal(envelope.Data, &data) == nil || json.Unmarshal(envelope.Data, &data.Content) == nil
	if code := cmp.Or(*envelope.Code, data.ErrorCode); code != 0 {
		return nil, fmt.Errorf("error code %d: %.200q", code, cmp.Or(data.Message, envelope.Message))
	}
	if !isDecoded || data.Content == nil {
		return nil, errors.New("the JSON response has no data.content")
	}
	return []byte(*data.Content), nil
}
