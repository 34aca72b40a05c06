// Package shop is generated from stock.proto. To generate it again, put protoc,
// protoc-gen-go and protoc-gen-go-grpc on the PATH and run
//
//	go generate ./examples/grpc/shop
package shop

//go:generate protoc -I .. --go_out=.. --go_opt=paths=source_relative --go-grpc_out=.. --go-grpc_opt=paths=source_relative shop/stock.proto
