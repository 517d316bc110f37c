package inplace

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// nonce tells one node's copies apart.
type nonce string

// Founding is what the nodes agree on before they make a copy. It is empty on a node that
// has lost its record while Rung decides.
type Founding struct {
	Etcd uint64 `json:"etcd,string"`
	// Members is sorted by ID.
	Members []founder `json:"members"`
}

type founder struct {
	ID       consensus.ID `json:"id,string"`
	PeerURLs []string     `json:"peer_urls"`
	Nonce    nonce        `json:"nonce"`
}

// Token stands for --initial-cluster-token. It is empty for no founding.
func (f *Founding) Token() string {
	if f == nil {
		return ""
	}
	text, _ := json.Marshal(f) // nothing in it can fail to encode
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

// Founders stand for --initial-cluster. Each is named by its ID until it starts, since
// etcd's members can be renamed at any time, and may share a name.
func (f *Founding) Founders() (founders []membership.Founder) {
	for _, m := range f.Members {
		founders = append(founders, membership.Founder{ID: m.ID, Name: m.ID.String(), PeerURLs: m.PeerURLs})
	}
	return founders
}

// changedIn reports whether etcd is known to be another cluster than the one that was copied.
func (f *Founding) changedIn(etcd cluster) bool {
	same := f.Etcd == etcd.ID && slices.EqualFunc(f.Members, etcd.Members, func(a founder, b member) bool {
		return a.ID == b.ID && !b.Learner && slices.Equal(a.PeerURLs, b.PeerURLs)
	})
	return !same && f.Etcd != 0 && etcd.ID != 0
}

// leftBy returns a member that has given this founding up.
func (f *Founding) leftBy(nodes []surveyed) (name string, left bool) {
	for _, n := range nodes {
		if n.report != nil && slices.ContainsFunc(f.Members, func(m founder) bool { return n.ID == m.ID && n.report.Nonce != m.Nonce }) {
			return n.Name, true
		}
	}
	return "", false
}

// agree returns the founding that every node is ready for, or nil.
func agree(etcd cluster, nodes []surveyed) *Founding {
	f := &Founding{Etcd: etcd.ID}
	for _, n := range nodes {
		if n.Learner || n.Name == "" || n.report == nil || n.report.Etcd != etcd.ID {
			return nil
		}
		f.Members = append(f.Members, founder{n.ID, n.PeerURLs, n.report.Nonce})
	}
	token := f.Token()
	for _, n := range nodes {
		if waits := n.report.Founded == "" && n.report.Problem == ""; !waits && n.report.Founded != token {
			return nil
		}
	}
	return f
}

// record is what a node keeps on disk.
type record struct {
	Nonce nonce `json:"nonce"`
	// Founding is nil until the node takes part in one.
	Founding *Founding `json:"founding,omitempty"`
	// Ahead says that the copy may hold writes that etcd lacks.
	Ahead bool `json:"ahead,omitempty"`
}

func newRecord() record { return record{Nonce: nonce(rand.Text())} }
