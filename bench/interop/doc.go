// Package interop tests the adapters against third-party code: grpc-go's
// interoperability cases, routers, the reverse proxy, otelgrpc and otelhttp.
//
//	cd bench && go test ./interop
package interop
