// Package concurrencypb holds the messages of etcd's Lock and Election services,
// which etcd publishes only in its server module. Their field numbers and names
// are etcd's.
package concurrencypb
