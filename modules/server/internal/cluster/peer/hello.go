package peer

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
)

// ErrRemoved is another member's word that this one is no longer in the cluster.
var ErrRemoved = errors.New("this member has been removed from the cluster")

const clusterMismatch = "cluster ID mismatch"

// Hello is how a member introduces itself on every connection.
type Hello struct {
	Cluster   uint64         `json:"cluster,string"`
	Member    consensus.ID   `json:"member,string"`
	URLs      []string       `json:"urls"`
	Consensus consensus.Name `json:"consensus"`

	// Range holds the cluster versions that its binary can serve.
	version.Range
	// Strict is --version-skew=none.
	Strict bool `json:"strict,omitempty"`

	// Mark describes the offline migrations that its data has been through.
	Mark string `json:"mark,omitempty"`

	// History is filled in by the network, afresh for each connection.
	History history.Summary `json:"history,omitzero"`
}

// hello returns the header that introduces this member.
func (n *Network) hello() string {
	self := n.cfg.Self
	self.History = n.cfg.History.Summary()
	text, _ := json.Marshal(self) // a Hello holds nothing that can fail to encode
	return string(text)
}

func parseHello(text string) (Hello, error) {
	var h Hello
	if err := json.Unmarshal([]byte(text), &h); err != nil {
		return Hello{}, fmt.Errorf("the other side is not a Rung member: %w", err)
	}
	if h.Member == 0 {
		return Hello{}, errors.New("the other side is not a Rung member: it gave no member ID")
	}
	return h, nil
}

// disagreement says why two members must not exchange Raft traffic, if so. It
// is symmetric, and ignores the cluster version, which either may remember
// from long ago.
func (h Hello) disagreement(other Hello) error {
	switch {
	case h.Cluster != other.Cluster:
		return fmt.Errorf(clusterMismatch+": member %s belongs to cluster %x and member %s to %x. "+
			"One of them has data from before a restore or --force-new-cluster, or was founded with another --initial-cluster or --initial-cluster-token. "+
			"Stop that one, delete its data directory, run `etcdctl member add` (after `etcdctl member remove`, if it is listed), and start it with --initial-cluster-state=existing",
			h.Member, h.Cluster, other.Member, other.Cluster)
	case h.Consensus != other.Consensus:
		return fmt.Errorf("member %s uses consensus module %q and member %s uses %q; a cluster has one, which is changed by backup and restore",
			h.Member, h.Consensus, other.Member, other.Consensus)
	case h.Mark != other.Mark:
		return fmt.Errorf("members %s and %s have been through different offline migrations (%q and %q); stop the cluster and run the same \"rung migrate\" on every member, or replace one that has missed a migration",
			h.Member, other.Member, h.Mark, other.Mark)
	case !h.Overlaps(other.Range):
		return fmt.Errorf("member %s serves versions %s and member %s serves %s; go through a release that overlaps both",
			h.Member, h.Range, other.Member, other.Range)
	case (h.Strict || other.Strict) && h.Newest != other.Newest:
		return fmt.Errorf("member %s runs %s and member %s runs %s, and --version-skew=none forbids a mixed cluster",
			h.Member, h.Newest, other.Member, other.Newest)
	}
	return nil
}
