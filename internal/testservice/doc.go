// Package testservice is a gRPC service for tests and benchmarks.
package testservice

//go:generate protoc -I ../.. --go_out=../.. --go_opt=paths=source_relative --go-grpc_out=../.. --go-grpc_opt=paths=source_relative internal/testservice/catalog.proto
