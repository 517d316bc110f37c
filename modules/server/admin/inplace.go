package admin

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
