package membership

import (
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// KeepOnly makes a stopped member, at an index, the only member of another
// cluster, and returns it. A learner becomes a voter, and a removed member comes
// back. The cluster version stays, and so does a hold or a downgrade.
func KeepOnly(b backend.Batch, id consensus.ID, clusterID uint64, at consensus.Index) (Member, error) {
	s, err := Read(b)
	if err != nil {
		return Member{}, err
	}
	known := slices.Concat(s.Members, s.Removed)
	i := slices.IndexFunc(known, func(m Member) bool { return m.ID == id })
	if i < 0 {
		return Member{}, fmt.Errorf("the stored membership lacks this member, %s", id)
	}
	self := known[i]
	self.Learner = false

	// The member announces its range when it starts, and an open raise is abandoned.
	own, found := s.Version.Member(id)
	if !found {
		// Its removal has erased whether it still has to migrate for a downgrade.
		own.Migrating = at
	}
	s.Version.Raise, s.Version.Members = version.Raise{}, []version.Member{{ID: id, Migrating: own.Migrating}}
	s.ClusterID, s.Members, s.Removed = clusterID, []Member{self}, nil
	return self, write(b, s)
}
