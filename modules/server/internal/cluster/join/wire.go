// Package join brings a member without data into a running cluster.
//
// The joiner reads the versions from a peer and decides whether it may join,
// finds its ID among the members, and has the join command applied, which
// checks its version again. It then downloads a snapshot that contains that
// command. Only after that does it start Raft.
//
// The routes are plain HTTP on the peer port. Their documents are JSON, and the
// same in every release but for added fields.
package join

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Prefix is where the handler must be mounted on the peer port.
const Prefix = "/rung/join/"

const (
	versionRoute  = Prefix + "version"
	membersRoute  = Prefix + "members"
	admitRoute    = Prefix + "admit"
	snapshotRoute = Prefix + "snapshot"

	// maxDocument bounds every request and reply but the snapshot.
	maxDocument = 1 << 20
)

// ErrRefused is wrapped by every error that asking again cannot mend.
var ErrRefused = errors.New("cannot join the cluster")

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// versions is the answer of the version route. Its shape never changes.
type versions struct {
	// Cluster is the cluster version, and Leader the release that the leader
	// runs. Each is empty while unknown.
	Cluster version.Version `json:"cluster"`
	Leader  version.Version `json:"leader"`
	// Binary and Strict describe the member that answers.
	Binary    version.Range  `json:"binary"`
	Strict    bool           `json:"strict"`
	Consensus consensus.Name `json:"consensus"`
}

// memberList is the answer of the members route.
type memberList struct {
	ClusterID uint64         `json:"cluster_id,string"`
	Members   []listedMember `json:"members"`
	// Token is the digest of the answering member's --initial-cluster-token.
	Token string `json:"token,omitempty"`
}

func tokenDigest(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

type listedMember struct {
	ID       consensus.ID `json:"id,string"`
	PeerURLs []string     `json:"peer_urls"`
	Started  bool         `json:"started"`
	Removed  bool         `json:"removed,omitempty"`
}

// admitRequest is the request of the admit route.
type admitRequest struct {
	ID        consensus.ID   `json:"id,string"`
	Binary    version.Range  `json:"binary"`
	Strict    bool           `json:"strict"`
	Consensus consensus.Name `json:"consensus"`
}

// Admission is what a joiner needs, besides the snapshot, to create its data
// directory.
type Admission struct {
	ClusterID uint64         `json:"cluster_id,string"`
	MemberID  consensus.ID   `json:"member_id,string"`
	Consensus consensus.Name `json:"consensus"`
	Mark      datadir.Mark   `json:"mark,omitempty"`
	// History is empty if the member that admits keeps none.
	History datadir.History `json:"history,omitempty"`
}

// check decides whether a member may join. Both the joiner and the member that admits it
// call it. An error that is not [ErrRefused] means "not yet". A joiner that is too new for
// the cluster version passes, since the cluster must record its range in order to rise.
func (v versions) check(a admitRequest) error {
	joiner := a.Binary.Newest
	strict := v.Strict || a.Strict
	switch {
	case a.Consensus != "" && a.Consensus != v.Consensus:
		return refuse("it uses the consensus module %s, and this member %s: start this member with --consensus=%s; "+
			"a cluster changes its module only by backup and restore (`etcdctl snapshot save`, then `rung snapshot restore`)",
			v.Consensus, a.Consensus, v.Consensus)
	case v.Cluster.IsZero():
		return errors.New("the cluster has no version yet")
	case joiner.Less(v.Cluster):
		return refuse("this binary is release %s, too old for the cluster version %s: start this member with release %s, "+
			"or first run `rungctl downgrade %s`", joiner, v.Cluster, release.Name(v.Cluster), release.Name(joiner))
	case !strict || joiner == v.Leader:
		return nil
	case v.Leader.IsZero():
		return errors.New("the leader's release is not known yet")
	case joiner.Less(v.Leader):
		return refuse("this binary is release %s, too old for a leader that runs %s under --version-skew=none: "+
			"start this member with release %s, or first run `rungctl rollout --to %s`", joiner, v.Leader, release.Name(v.Leader), release.Name(joiner))
	default:
		return fmt.Errorf("this binary is release %s, too new for a leader that runs %s under --version-skew=none", joiner, v.Leader)
	}
}

func lostData(id consensus.ID) error {
	return refuse("member %s has already started once, and this data directory is empty; it would have forgotten its votes and the entries that it acknowledged. "+
		"Point --data-dir at its data, or replace it: `etcdctl member remove %s`, `etcdctl member add`, "+
		"and start it with --initial-cluster-state=existing", id, id)
}
