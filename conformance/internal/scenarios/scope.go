package scenarios

import (
	"context"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// stepTimeout bounds each wait, so that a stuck spec says where it stuck.
const stepTimeout = time.Minute

// scope is what all the steps of one spec share: the subject, the deadline, a
// scratch directory and the cluster under test.
type scope struct {
	*suite
	specContext context.Context
	// seed is the source of all the spec's randomness.
	seed uint64
	// dir is the spec's scratch directory.
	dir string
	// cluster is the latest that was created.
	cluster *cluster.Cluster
}

// ctx returns the context for one wait or request.
func (s *scope) ctx() context.Context {
	ctx, cancel := context.WithTimeout(s.specContext, stepTimeout)
	context.AfterFunc(s.specContext, cancel)
	return ctx
}

// eventually is gomega.Eventually bounded by stepTimeout.
func (s *scope) eventually(poll any) gomega.AsyncAssertion {
	return gomega.Eventually(poll).WithContext(s.ctx()).WithPolling(20 * time.Millisecond)
}

func (s *scope) binary(release cluster.Release) cluster.Binary {
	ginkgo.GinkgoHelper()
	return got(s.Binaries.Release(release))
}

// settings returns how to run a release on the subject's engines.
func (s *scope) settings(release cluster.Release) cluster.Settings {
	ginkgo.GinkgoHelper()
	return cluster.Settings{Binary: s.binary(release), Backend: s.Backend, Consensus: s.Consensus}
}

// client returns a client of all members.
func (s *scope) client() *clientv3.Client {
	ginkgo.GinkgoHelper()
	return got(s.cluster.Client(s.ctx()))
}

// dial returns a client that the spec's end closes.
func (s *scope) dial(config clientv3.Config) *clientv3.Client {
	ginkgo.GinkgoHelper()
	config.Context = s.specContext
	client := got(clientv3.New(config))
	ginkgo.DeferCleanup(func() { _ = client.Close() })
	return client
}

func (s *scope) leader() *cluster.Member {
	ginkgo.GinkgoHelper()
	return got(s.cluster.Leader(s.ctx()))
}

// leaderLast returns the members, followers first.
func (s *scope) leaderLast() []*cluster.Member {
	ginkgo.GinkgoHelper()
	return got(s.cluster.LeaderLast(s.ctx()))
}
