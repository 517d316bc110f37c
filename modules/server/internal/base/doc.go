// Package base is the layer of small tools that know nothing of keys or of Raft's log:
// signals, pacing, listeners, TLS, logging, metrics and the choice of engines.
//
// It imports no other layer.
package base
