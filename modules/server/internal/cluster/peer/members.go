package peer

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// MembersRoute is where [MembersHandler] must be mounted on the peer port.
const MembersRoute = "GET /members"

// MembersHandler lists the members in etcd's format, from which scripts build --initial-cluster.
func MembersHandler(current func() *membership.State) http.Handler {
	type listed struct {
		ID         uint64   `json:"id"`
		PeerURLs   []string `json:"peerURLs"`
		IsLearner  bool     `json:"isLearner,omitempty"`
		Name       string   `json:"name,omitempty"`
		ClientURLs []string `json:"clientURLs,omitempty"`
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		cluster := current()
		members := make([]listed, len(cluster.Members))
		for i, m := range cluster.Members {
			members[i] = listed{uint64(m.ID), m.PeerURLs, m.Learner, m.Name, m.ClientURLs}
		}
		w.Header().Set("X-Etcd-Cluster-ID", strconv.FormatUint(cluster.ClusterID, 16))
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(members)
	})
}
