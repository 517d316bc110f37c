package join

import (
	"context"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/rungkv/rung/modules/core/consensus"
)

// CheckReturning is for a member that has started before and has stored no
// history, because its last binary kept none. It refuses a cluster that has the
// member's IDs and has never seen it start, since that was founded again without
// it. Only a peer with a quorum can say so; if none does within a second, the
// member goes on.
func (j Joiner) CheckReturning(ctx context.Context, cluster uint64, id consensus.ID) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var asking errgroup.Group
	for _, address := range j.Peers {
		asking.Go(func() error {
			if list, err := fetch[memberList](ctx, j, http.MethodGet, address+membersRoute, nil); err == nil && list.ClusterID == cluster {
				cancel()
				if slices.ContainsFunc(list.Members, func(m listedMember) bool { return m.ID == id && !m.Started && !m.Removed }) {
					return refoundedWithout(id)
				}
			}
			return nil
		})
	}
	return asking.Wait()
}

func refoundedWithout(id consensus.ID) error {
	return refuse("member %s and its peers hold different histories of the cluster: they were founded again without it. To give up this "+
		"member's history: `etcdctl member remove %[1]s`, delete its data directory, `etcdctl member add`, and start it with "+
		"--initial-cluster-state=existing. To keep only this member's history: stop all members, and start it with --force-new-cluster", id)
}
