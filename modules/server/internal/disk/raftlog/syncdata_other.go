//go:build !linux

package raftlog

// SyncData falls back on a full sync.
func (f dataFile) SyncData() error { return f.Sync() }
