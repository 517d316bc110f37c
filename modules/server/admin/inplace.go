package admin

import (
	"cmp"
	"fmt"
	"strings"
)

// Program is what an operator has started on a node.
type Program string

// The programs.
const (
	RunsEtcd Program = "etcd"
	RunsRung Program = "rung"
	// RunsNothing is for a node that does not answer.
	RunsNothing Program = "nothing"
)

// Node is a member of an etcd that is replaced in place.
type Node struct {
	ID         ID       `json:"id"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peer_urls"`
	ClientURLs []string `json:"client_urls"`
	Learner    bool     `json:"learner,omitempty"`

	Runs Program `json:"runs"`
	// EtcdVersion is that of the node's etcd, whether or not it runs under Rung.
	EtcdVersion string `json:"etcd_version,omitempty"`
	// CanSwapBack says that etcd's binary can be started on the node.
	CanSwapBack bool `json:"can_swap_back"`
	// Problem is what keeps the node's etcd or its copy from working.
	Problem string `json:"problem,omitempty"`
}

// nodeAdvice returns "" unless a node of a replacement in place needs the operator.
func (m *MoveStatus) nodeAdvice() string {
	if m == nil || !m.InPlace || m.Phase == MoveFinalized {
		return ""
	}
	names := func(match func(Node) bool) string {
		var found []string
		for _, n := range m.Nodes {
			if match(n) {
				found = append(found, cmp.Or(n.Name, n.ID.String()))
			}
		}
		return strings.Join(found, ", ")
	}
	down := names(func(n Node) bool { return n.Runs == RunsNothing })
	plain := names(func(n Node) bool { return n.Runs == RunsEtcd })
	failing := names(func(n Node) bool { return n.Problem != "" })
	learners := names(func(n Node) bool { return n.Learner })
	etcdDecides := m.Phase == MoveSwapping || m.Phase == MoveSeeding || m.Phase == MoveFollowing || m.Phase == MoveDiverged || m.Phase == MoveAbandoned

	switch {
	case down != "" && etcdDecides:
		return fmt.Sprintf("Start Rung on %s, and stop no other node. etcd's binary will do, unless the node was down during `rungctl move back`. "+
			"If one is gone for good, run `etcdctl member remove`.", down)
	case down != "":
		return fmt.Sprintf("Start Rung on %s; etcd's binary does not start while Rung decides. If one is gone for good, "+
			"run `rungctl move finalize` or `rungctl move back --force`, and then `etcdctl member remove`.", down)
	case plain != "" && !etcdDecides:
		return fmt.Sprintf("Start Rung on %s, where etcd runs although Rung decides. To go back to etcd, run `rungctl move back --force`.", plain)
	case failing != "":
		return fmt.Sprintf("Mend the problem of %s.", failing)
	case plain != "" && m.Phase == MoveAbandoned:
		return fmt.Sprintf("etcd decides. To see the writes that it lacks, or to go on, start Rung in the place of etcd on %s.", plain)
	case plain != "":
		return fmt.Sprintf("To go on, start Rung in the place of etcd on %s, one at a time. Until the cut-over, any node can go back to etcd's binary.", plain)
	case learners != "":
		return fmt.Sprintf("Rung copies an etcd that has only voters. Run `etcdctl member promote` or `etcdctl member remove` for %s.", learners)
	case m.Phase == MoveSwapping:
		return "Wait: Rung's cluster is starting."
	}
	return ""
}

func (m *MoveStatus) inPlaceAdvice() string {
	switch {
	case m.Phase == MoveFinalized:
		return "Rung has replaced etcd. To free etcd's files, delete the folder etcd-member in each data directory, and etcd-wal in --wal-dir."
	case m.Phase == MoveDiverged:
		return "etcd does not continue the copy, as after a restore, and still serves the clients. To copy it again, run `rungctl move reseed`."
	case m.Phase == MoveAbandoned:
		return "etcd decides again. `rungctl move missing` prints the writes that it lacks. To discard them and copy it again, run `rungctl move reseed`."
	case m.Phase == MoveDetached:
		return "etcd trails no longer. To stay, run `rungctl move finalize`. To go back, restore a backup of Rung with etcdutl, and start etcd on it."
	case len(m.Problems) > 0:
		return "Mend the move's problem; the nodes keep trying."
	case m.Phase == MoveSeeding:
		return "Wait for the copy of etcd, which serves the clients meanwhile."
	case m.Phase == MoveFollowing:
		return "To let Rung decide, run `rungctl move cutover`. Until then, any node can go back to etcd's binary."
	case m.Phase == MoveTrailing:
		return "To keep Rung, run `rungctl move finalize`. To return to etcd, run `rungctl move back`."
	default:
		return "Wait: etcd and Rung are handing over."
	}
}
