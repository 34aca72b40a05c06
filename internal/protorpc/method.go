// Package protorpc is the protobuf side of an adapter for remote procedure calls: method
// descriptors, status codes, trailers, field keys, cache entries, fallbacks and streams. It does
// not depend on any one transport, and must not import grpc-go.
package protorpc

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/table"
)

// maxCachedMethods bounds a [MethodCache], since a server's clients choose the paths.
const maxCachedMethods = 4096

// Method describes a remote procedure. It is safe for concurrent use.
type Method struct {
	// Path is /package.Service/Method.
	Path string
	// IsRead and IsIdempotent are the idempotency levels NO_SIDE_EFFECTS and IDEMPOTENT.
	IsRead, IsIdempotent bool
	// replyType is nil for a method without a descriptor, until RecordReplyType.
	replyType atomic.Pointer[protoreflect.MessageType]
}

// MethodCache holds the methods that an adapter has seen. It is safe for concurrent use.
type MethodCache struct{ methods *table.Map[*Method] }

// NewMethodCache returns an empty cache.
func NewMethodCache() MethodCache { return MethodCache{table.NewMap[*Method](maxCachedMethods)} }

// Get returns the method at path. A method without generated code counts as a write.
func (c MethodCache) Get(path string) *Method {
	return c.methods.GetOrCreate(path, func() *Method {
		m := &Method{Path: path}
		if descriptor, _ := findMethod(path); descriptor != nil {
			options, _ := descriptor.Options().(*descriptorpb.MethodOptions)
			m.IsRead = options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS
			m.IsIdempotent = options.GetIdempotencyLevel() == descriptorpb.MethodOptions_IDEMPOTENT
			m.replyType.Store(new(findReplyType(descriptor)))
		}
		return m
	})
}

// RecordReplyType takes the method's reply type from reply, if it is not yet known.
func (m *Method) RecordReplyType(reply any) {
	if m.replyType.Load() != nil {
		return
	}
	if message := AsMessage(reply); message != nil {
		m.replyType.Store(new(message.ProtoReflect().Type()))
	}
}

// ReplyType returns the type of the method's reply.
func (m *Method) ReplyType() (protoreflect.MessageType, error) {
	if replyType := m.replyType.Load(); replyType != nil {
		return *replyType, nil
	}
	return nil, errors.New("the reply type is unknown until the method has succeeded: link in its generated code")
}

// matchesMessageTypes reports whether the method at path has the types of request and
// reply. It returns true for a method without a descriptor.
func matchesMessageTypes(path string, request, reply proto.Message) bool {
	descriptor, _ := findMethod(path)
	return descriptor == nil ||
		descriptor.Input().FullName() == proto.MessageName(request) && descriptor.Output().FullName() == proto.MessageName(reply)
}

// validateMethod returns an error if path names a method that its service lacks, or if fallback,
// which may be nil, does not decode as the reply of that unary method. It accepts
// any path that is not one method of a service with generated code.
func validateMethod(path string, fallback *adapter.Fallback) error {
	descriptor, err := findMethod(path)
	if descriptor == nil || fallback == nil || descriptor.IsStreamingClient() || descriptor.IsStreamingServer() {
		return err
	}
	if _, err := DecodeFallback(fallback, findReplyType(descriptor)); err != nil {
		return fmt.Errorf("%s: %w", fallback.Mark.Step, err)
	}
	return nil
}

// findMethod returns nil if no generated code in this program declares the method
// at path. It also returns an error if the service is declared.
func findMethod(path string) (protoreflect.MethodDescriptor, error) {
	serviceName, name, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	descriptor, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(serviceName))
	service, isService := descriptor.(protoreflect.ServiceDescriptor)
	if !isService || !protoreflect.Name(name).IsValid() {
		return nil, nil
	}
	if method := service.Methods().ByName(protoreflect.Name(name)); method != nil {
		return method, nil
	}
	return nil, fmt.Errorf("%s has no method %s", serviceName, name)
}

func findReplyType(method protoreflect.MethodDescriptor) protoreflect.MessageType {
	if replyType, err := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName()); err == nil {
		return replyType
	}
	return dynamicpb.NewMessageType(method.Output())
}
