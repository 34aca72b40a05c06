package protorpc

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/scratch"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// AsMessage returns value as a message of either protobuf API, or nil if it is not one.
func AsMessage(value any) proto.Message {
	switch value := value.(type) {
	case proto.Message:
		return value
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(value)
	}
	return nil
}

// FindField returns the text of the scalar at a dotted path of field names, each as in the
// .proto file or in JSON. It returns "" for a field that is not set, and false if
// message has no such scalar.
func FindField(message protoreflect.Message, path string) (value string, isScalar bool) {
	name, rest, isNested := strings.Cut(path, ".")
	fields := message.Descriptor().Fields()
	field := fields.ByName(protoreflect.Name(name))
	if field == nil {
		field = fields.ByJSONName(name)
	}
	switch {
	case field == nil, field.Cardinality() == protoreflect.Repeated, isNested != (field.Message() != nil):
		return "", false
	case isNested:
		return FindField(message.Get(field).Message(), rest)
	case !message.Has(field):
		return "", true
	}
	return formatScalar(field, message.Get(field)), true
}

func formatScalar(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch field.Kind() {
	case protoreflect.BytesKind:
		return string(value.Bytes())
	case protoreflect.EnumKind:
		if named := field.Enum().Values().ByNumber(value.Enum()); named != nil {
			return string(named.Name())
		}
	case protoreflect.Int32Kind, protoreflect.Int64Kind: // String would go through fmt
		return strconv.FormatInt(value.Int(), 10)
	}
	return value.String()
}

// Marshalling is deterministic, because a map field would otherwise give equal requests
// different cache keys, and make an unchanged reply look changed.
var (
	sizeOptions    = proto.MarshalOptions{Deterministic: true}
	marshalOptions = proto.MarshalOptions{Deterministic: true, UseCachedSize: true} // only after sizeOptions.Size
)

// SetKeyBody sets key.Body to request in wire format. It returns false if request
// is not a valid message, or if key.BodyBuffer has no capacity for it.
func SetKeyBody(key *adapter.CacheKey, request any) bool {
	message := AsMessage(request)
	if message == nil || !key.BodyBuffer.Reserve(sizeOptions.Size(message)) {
		return false
	}
	var err error
	key.Body, err = marshalOptions.MarshalAppend(key.Body, message)
	return err == nil
}

// RecordReply makes reply the cache entry of attempt, if it is cacheable. It sets head.Size.
func RecordReply(attempt adapter.Attempt, result *adapter.Result, head *adapter.ResponseHead, reply proto.Message) {
	head.Size = int64(sizeOptions.Size(reply))
	recorder := attempt.RecordResponse(*result, *head)
	if recorder == nil {
		return
	}
	buffer := scratch.Get()
	defer scratch.Put(buffer)
	body, err := marshalOptions.MarshalAppend(*buffer, reply)
	if err != nil {
		recorder.Discard()
		return
	}
	recorder.Append(body)
	*buffer = body
}

// DecodeFallback returns fallback as a new message of replyType. A last-good
// response is in wire format, and every other step is JSON.
func DecodeFallback(fallback *adapter.Fallback, replyType protoreflect.MessageType) (proto.Message, error) {
	if fallback.Status >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("fallback status is %d, but a gRPC fallback requires a status below 300", fallback.Status)
	}
	unmarshal := protojson.Unmarshal
	if fallback.Mark.Step == verdict.StepLastGood {
		unmarshal = proto.Unmarshal
	}
	reply := replyType.New().Interface()
	if err := unmarshal(fallback.Body, reply); err != nil {
		return nil, fmt.Errorf("the body is not a %s: %w", proto.MessageName(reply), err)
	}
	return reply, nil
}

// MoveFields replaces the content of dst with that of src, which has the same type. Unlike
// proto.Merge it makes no deep copy, so src must not be used afterwards.
func MoveFields(dst, src proto.Message) {
	proto.Reset(dst)
	to, from := dst.ProtoReflect(), src.ProtoReflect()
	for field, value := range from.Range {
		to.Set(field, value)
	}
	to.SetUnknown(from.GetUnknown())
}

// FailsToMarshal reports whether request is a message that cannot be marshalled, such as one with invalid UTF-8.
func FailsToMarshal(request any) bool {
	message := AsMessage(request)
	if message == nil {
		return false
	}
	_, err := proto.Marshal(message)
	return err != nil
}

// FindLimitKey implements [adapter.RequestReader.LimitKey] for every kind but key. request is nil for a stream.
func FindLimitKey(reader adapter.RequestReader, path string, request any, kind rules.KeyKind, name string) (string, bool) {
	switch kind {
	case rules.ByCookie:
		cookies := http.Request{Header: http.Header{"Cookie": reader.Header("Cookie")}}
		if cookie, err := cookies.Cookie(name); err == nil {
			return cookie.Value, true
		}
		return "", true
	case rules.ByField:
		if message := AsMessage(request); message != nil {
			return FindField(message.ProtoReflect(), name)
		}
	case rules.ByRoute:
		return path, true
	}
	return "", false
}
