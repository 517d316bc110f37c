//go:build !linux

package host

func (f osFile) SyncData() error { return f.Sync() }
