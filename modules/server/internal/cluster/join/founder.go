package join

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
)

const (
	// checkTimeout bounds a starting member's questions to peers that may not be up yet.
	checkTimeout = time.Second
	// longestListen outlasts the pause between two dials of a member that is down.
	longestListen = 400 * time.Millisecond
)

// CheckFounder refuses to found a cluster if a peer has already seen this member
// start, or serves another cluster. Peers that do not answer within a second are
// taken not to be up yet, so founders must call it before they listen.
func (j Joiner) CheckFounder(ctx context.Context, cluster uint64, id consensus.ID) error {
	return j.judgePeers(ctx, cluster, func(l memberList, self []string, source string) error {
		return l.checkFounder(cluster, id, self, source)
	})
}

// CheckFounded refuses a founder that holds nothing yet, if a peer that did not answer
// [Joiner.CheckFounder] turns out to serve another cluster.
func (j Joiner) CheckFounded(ctx context.Context, cluster uint64) error {
	return j.judgePeers(ctx, cluster, func(l memberList, _ []string, source string) error {
		if l.ClusterID == cluster || !slices.ContainsFunc(l.Members, func(m listedMember) bool { return m.Started }) {
			return nil
		}
		return refuse("%s serves cluster %x, and this member has founded another, %x, which holds nothing. Delete its data directory. "+
			"To join, run `etcdctl member add` (after `etcdctl member remove`, if it is listed), and start it with --initial-cluster-state=existing. "+
			"If that cluster has lost its quorum, first start one of its members with --force-new-cluster. "+
			"To found a new cluster, give it a new --initial-cluster-token", source, l.ClusterID, cluster)
	})
}

// judgePeers returns the first refusal of the lists of the peers that answer.
func (j Joiner) judgePeers(ctx context.Context, cluster uint64, judge func(l memberList, self []string, source string) error) error {
	self, peers, err := j.addresses()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	refusals := make([]error, len(peers))
	var wg sync.WaitGroup
	for i, address := range peers {
		wg.Go(func() {
			if list, err := fetch[memberList](ctx, j, http.MethodGet, address+membersRoute+"?stale", nil); err == nil && !j.replaces(list, cluster) {
				refusals[i] = judge(list, self, address)
			}
		})
	}
	wg.Wait()
	return cmp.Or(refusals...)
}

// replaces reports whether the operator has chosen another token than a running
// cluster's, which is how etcd is told to found a new one in its place.
func (j Joiner) replaces(running memberList, cluster uint64) bool {
	return running.ClusterID != cluster && j.Token != "" && running.Token != "" && running.Token != tokenDigest(j.Token)
}

// checkFounder looks for the founder by its URLs too, because the IDs of a
// restored or recovered cluster are not those that the flags give.
func (l memberList) checkFounder(cluster uint64, id consensus.ID, urls []string, source string) error {
	running := false
	for _, m := range l.Members {
		sameID := l.ClusterID == cluster && m.ID == id
		sameURL := slices.ContainsFunc(m.PeerURLs, func(u string) bool { return slices.Contains(urls, u) })
		switch {
		case sameID && m.Removed:
			return refuse("member %s was removed: add it with `etcdctl member add`, and start it with --initial-cluster-state=existing", id)
		case (sameID || sameURL) && m.Started:
			return lostData(m.ID)
		}
		running = running || m.Started
	}
	if running && l.ClusterID != cluster {
		return refuse("%s serves cluster %x, and these flags would found another, %x. To join it, run `etcdctl member add` unless this member "+
			"is listed, and start it with --initial-cluster-state=existing. To found a new cluster, give it a new --initial-cluster-token",
			source, l.ClusterID, cluster)
	}
	return nil
}

// CheckLoneFounder refuses to found a cluster of one at an address that another
// member dials. The first member of a cluster that grew keeps flags that name no
// peer to ask, and after losing its data it would serve an empty store.
func (j Joiner) CheckLoneFounder(ctx context.Context, on host.Host, listen []url.URL, tls *tlsconfig.Source, election time.Duration) error {
	port, err := peer.Listen(on, listen, tls)
	if err != nil {
		return err
	}
	caller, err := peer.AwaitCaller(ctx, port, min(election/2, longestListen), j.Logger)
	if err != nil || caller == nil {
		return err
	}
	return refuse("member %s of cluster %x, at %q, expects a member at this address, and this data directory is empty. If this member has lost "+
		"its data, point --data-dir at it, or replace the member: `etcdctl member remove`, `etcdctl member add`, and start it with "+
		"--initial-cluster-state=existing. To found a new cluster, first stop the old one's members",
		caller.Member, caller.Cluster, strings.Join(caller.URLs, ","))
}
