// Package conformance tests the behaviours that all adapters share: the HTTP
// middleware and transport, the gRPC server and client interceptors, and
// seawall.Do. It has no code other than tests.
//
// Each behaviour runs once for each driver that it applies to, with a fake clock
// and in-memory connections. To test a new adapter, write a driver in
// driver_NAME_test.go and add it to drivers in table_test.go. To run one subject
// with one driver:
//
//	go test ./integration/conformance -run 'TestConformance/retries//transport'
package conformance
