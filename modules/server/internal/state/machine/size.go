package machine

import "github.com/rungkv/rung/modules/core/backend"

// QuotaUsed returns the bytes that count towards the quota.
func (m *Machine) QuotaUsed() int64 { return m.cfg.Parts.LogicalBytes() }

// DatabaseSize is the size to report under etcd's names. Alerts and tools compare
// that with the quota, which counts bytes before compression, so it is never less
// than [Machine.QuotaUsed].
func (m *Machine) DatabaseSize() backend.Size {
	size, used := m.Size(), m.QuotaUsed()
	return backend.Size{Allocated: max(size.Allocated, used), InUse: max(size.InUse, used)}
}
