package machine

import (
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// keptDigests is how far a member can be ahead of another, and still compare.
const keptDigests = 8192

// Digest sums up the state after an entry. Every member has the same.
type Digest struct {
	Revision        int64  `json:"revision"`
	CompactRevision int64  `json:"compacted"`
	Keys            int64  `json:"keys"`
	Leases          uint64 `json:"leases"`
	Auth            uint64 `json:"auth"`
}

// digests remembers the state after each of the newest entries, since members end
// their batches at different ones.
type digests struct {
	mu     sync.Mutex
	recent [keptDigests]struct {
		index     consensus.Index
		digest    Digest
		changeSum uint64
	}
	// authSum returns the sum of authView, which has been current since the entry authSince.
	// It reads all users and roles, so it runs only when a digest is asked for.
	authView  *auth.View
	authSum   func() uint64
	authSince consensus.Index
}

func (d *digests) record(index consensus.Index, p writers, keys *mvcc.Writer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	slot := &d.recent[index%keptDigests]
	slot.index, slot.changeSum = index, keys.ChangeSum()
	slot.digest = Digest{Revision: keys.Revision(), CompactRevision: keys.CompactRevision, Keys: keys.Keys, Leases: p.Leases.Sum()}
	if view := p.Auth.View(); view != d.authView {
		d.authView, d.authSum, d.authSince = view, sync.OnceValue(view.Sum), index
	}
}

// Digest returns the digest and the [mvcc.Writer.ChangeSum] after an entry. It finds
// them if this process applied the entry lately, and auth has not changed since.
func (m *Machine) Digest(index consensus.Index) (digest Digest, changeSum uint64, found bool) {
	d := &m.digests
	d.mu.Lock()
	slot, authSum, authSince := d.recent[index%keptDigests], d.authSum, d.authSince
	d.mu.Unlock()
	if slot.index != index || index > m.Position().Index || index < authSince || authSum == nil {
		return Digest{}, 0, false
	}
	slot.digest.Auth = authSum()
	return slot.digest, slot.changeSum, true
}
