package inplace

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
)

// Route is where a [Node] must be mounted on the peer port.
const Route = "/rung/in-place"

// report is what a node says of itself.
type report struct {
	// Etcd and Member are zero until its etcd has answered.
	Etcd   uint64       `json:"etcd,string"`
	Member consensus.ID `json:"member,string"`
	Nonce  nonce        `json:"nonce"`
	// Founded is the token of its founding, if it has one.
	Founded string `json:"founded,omitempty"`

	Barred      bool   `json:"barred,omitempty"`
	Finished    bool   `json:"finished,omitempty"`
	EtcdVersion string `json:"etcd_version,omitempty"`
	Problem     string `json:"problem,omitempty"`
}

// ServeHTTP answers [Route].
func (n *Node) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(n.report()) // the caller asks again
}

// surveyed is a member of etcd, and what answers at its peer URLs.
type surveyed struct {
	member
	runs admin.Program
	// report is nil unless that is Rung, in the middle of replacing this member.
	report *report
	// version is that of a plain etcd, and series that of its cluster.
	version, series string
}

func (n *Node) survey(ctx context.Context, members []member) []surveyed {
	nodes, own := make([]surveyed, len(members)), n.report()
	var asking sync.WaitGroup
	for i, m := range members {
		if m.ID == own.Member {
			nodes[i] = surveyed{member: m, runs: admin.RunsRung, report: &own}
		} else {
			asking.Go(func() { nodes[i] = ask(ctx, n.cfg.Peers, m) })
		}
	}
	asking.Wait()
	return nodes
}

type versions struct {
	Server  string `json:"etcdserver"`
	Cluster string `json:"etcdcluster"`
}

func ask(ctx context.Context, peers *http.Client, m member) surveyed {
	for _, address := range m.PeerURLs {
		r, _, err := get[report](ctx, peers, address+Route)
		if err == nil && (r.Member == m.ID || r.Member == 0 || m.ID == 0) {
			return surveyed{member: m, runs: admin.RunsRung, report: &r}
		}
		if !notFound(err) {
			continue
		}
		// Rung refuses a request for this route, and etcd does not know it.
		if _, _, err := get[struct{}](ctx, peers, address+peer.Route); err != nil && !notFound(err) {
			return surveyed{member: m, runs: admin.RunsRung}
		}
		if v, _, err := get[versions](ctx, peers, address+"/version"); err == nil {
			return surveyed{member: m, runs: admin.RunsEtcd, version: v.Server, series: v.Cluster}
		}
	}
	return surveyed{member: m, runs: admin.RunsNothing}
}

func notFound(err error) bool {
	_, is := errors.AsType[notFoundError](err)
	return is
}

// SeriesAt returns the series of the etcd that decides at any of the peer URLs, whether or
// not it runs under Rung. A new member joins such a cluster as etcd.
func SeriesAt(ctx context.Context, peers *http.Client, urls []string) (series version.Version, found bool) {
	for _, address := range urls {
		switch n := ask(ctx, peers, member{PeerURLs: []string{address}}); {
		case n.report != nil && !n.report.Barred && !n.report.Finished:
			v, _, _ := get[versions](ctx, peers, address+"/version") // no answer parses as no version
			series, _ = version.Parse(v.Cluster)
		case n.runs == admin.RunsEtcd:
			series, _ = version.Parse(n.series)
		}
		if !series.IsZero() {
			return series, true
		}
	}
	return series, false
}
