package backup

import (
	"context"
	"hash/crc32"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Status describes a backup. Its first five fields are etcdutl's.
type Status struct {
	// Hash is the CRC-32C of every bucket's name, keys and values.
	Hash uint32 `json:"hash"`
	// Revision is the one at which a restored store starts.
	Revision int64 `json:"revision"`
	// Keys counts the keys that exist at that revision.
	Keys    int             `json:"totalKey"`
	Size    int64           `json:"totalSize"`
	Version version.Version `json:"version"`

	CompactRevision int64 `json:"compactRevision"`
	Leases          int   `json:"leases"`
	Users           int   `json:"users"`
	Roles           int   `json:"roles"`
	AuthEnabled     bool  `json:"authEnabled"`
}

// Status checks every row as Restore does, and describes the backup. To count
// keys it holds a 64-bit hash of each.
func (r *Reader) Status(ctx context.Context) (Status, error) {
	s := Status{Size: r.file.Size(), Version: r.stamp, CompactRevision: r.compacted}
	if r.HasGaps() {
		s.CompactRevision = r.finished
	}
	var err error
	if s.Hash, err = r.checksum(ctx); err != nil {
		return Status{}, err
	}

	w, seed, live := r.file.Walk(), maphash.MakeSeed(), map[uint64]struct{}{}
	s.Revision, err = r.history(ctx, w, func(c mvcc.Change) error {
		if key := maphash.Bytes(seed, c.KV.Key); c.Deleted {
			delete(live, key)
		} else {
			live[key] = struct{}{}
		}
		return nil
	})
	if err != nil {
		return Status{}, err
	}
	err = r.leases(ctx, w, func(lease.Record) error {
		s.Leases++
		return nil
	})
	if err != nil {
		return Status{}, err
	}
	state, err := r.auth(ctx, w)
	s.Keys, s.Users, s.Roles, s.AuthEnabled = len(live), len(state.Users), len(state.Roles), state.Enabled
	return s, err
}

func (r *Reader) checksum(ctx context.Context) (sum uint32, err error) {
	w, table := r.file.Walk(), crc32.MakeTable(crc32.Castagnoli)
	for _, name := range slices.Sorted(maps.Keys(r.buckets)) {
		sum = crc32.Update(sum, table, []byte(name))
		err := r.rows(ctx, w, name, func(key, value []byte) error {
			sum = crc32.Update(crc32.Update(sum, table, key), table, value)
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return sum, nil
}
