// Package differential compares Rung's answers with those of real etcd 3.7.
//
// A seeded generator sends requests to etcd, one at a time, and records the
// answers. The record is replayed against each combination. Answers are equal
// when their messages are, or their error codes and texts; normalize_test.go
// holds all that the comparison overlooks.
//
//	go test ./differential -seed=7 -seeds=20 -steps=5000
package differential
