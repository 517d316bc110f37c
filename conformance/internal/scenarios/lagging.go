package scenarios

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// laggingSpecs are about a member that takes writes while the others complete a
// downgrade, at whose end they cut their logs.
func (s *suite) laggingSpecs() {
	older, newer := s.oldest(), s.newest()

	// A longer election timeout also makes requests wait longer, so that a slow
	// machine does not time them out.
	patient := func(c *cluster.Config) { c.Heartbeat = 200 * time.Millisecond }

	s.spec("answers the writes of a member that hears of the downgrade late", nil, func(f *fixture) {
		f.setup.start(newer, withProxies, patient)
		members := f.leaderLast()
		lagging, leader := members[0], members[2]
		got(f.kv.readFrom(lagging, "connected"))
		for _, other := range members[1:] {
			must(f.cluster.Block(other, lagging))
		}
		// This fills the leader's window, so that what follows waits in its log.
		for i := range 64 {
			got(got(leader.Client(f.ctx())).Put(f.ctx(), fmt.Sprint("bulk/", i), incompressible(1<<20)))
		}

		answered := startWrites(f, lagging)
		downgradeWithout(f, leader, older)
		gomega.Consistently(func() cluster.Release { return got(leader.Versions(f.ctx())).Storage }, 2*time.Second).
			Should(gomega.Equal(newer), "the leader has cut its log")
		f.cluster.Heal()
		answered()
		f.admin.awaitIdle(older)
	})

	for _, absence := range []struct {
		text       string
		begin, end func(*fixture, *cluster.Member)
	}{
		{"cut off", func(f *fixture, m *cluster.Member) { must(f.cluster.Isolate(m)) }, func(f *fixture, _ *cluster.Member) { f.cluster.Heal() }},
		{"paused", func(_ *fixture, m *cluster.Member) { m.Pause() }, func(_ *fixture, m *cluster.Member) { m.Resume() }},
	} {
		s.spec("answers the writes of a member that was "+absence.text+" for the whole downgrade", nil, func(f *fixture) {
			f.setup.start(newer, withProxies)
			members := f.leaderLast()
			absent, leader := members[0], members[2]
			got(f.kv.readFrom(absent, "connected"))
			absence.begin(f, absent)
			for i := range 64 {
				got(got(leader.Client(f.ctx())).Put(f.ctx(), fmt.Sprint("bulk/", i), incompressible(1<<20)))
			}
			downgradeWithout(f, leader, older)
			for _, m := range members[1:] {
				must(m.AwaitVersions(f.ctx(), cluster.Versions{Storage: older}))
			}

			answered := startWrites(f, absent)
			absence.end(f, absent)
			answered()
			gomega.Expect(strings.Count(absent.Log(), "installed snapshot")).To(gomega.BeNumerically(">", 0))
			f.admin.awaitIdle(older)
		})
	}
}

// downgradeWithout begins a downgrade although a member does not answer.
func downgradeWithout(f *fixture, through *cluster.Member, target cluster.Release) {
	verdict := got(f.admin.on(through).Downgrade(f.ctx(), admin.DowngradeRequest{Target: string(target), IgnoreUnreachable: true}))
	gomega.Expect(verdict.Blockers).To(gomega.BeEmpty())
}

// startWrites sends puts through a member. The function that it returns waits for
// them, and checks that each was answered with the revision at which it applied.
func startWrites(f *fixture, m *cluster.Member) (answered func()) {
	const writers = 16
	var (
		ctx, client = f.ctx(), got(m.Client(f.ctx()))
		responses   [writers]*clientv3.PutResponse
		failures    [writers]error
		running     sync.WaitGroup
	)
	for i := range writers {
		running.Go(func() { responses[i], failures[i] = client.Put(ctx, fmt.Sprint("pending/", i), "value") })
	}
	return func() {
		running.Wait()
		for i, response := range responses {
			must(failures[i])
			stored := got(client.Get(f.ctx(), fmt.Sprint("pending/", i))).Kvs[0]
			gomega.Expect([]int64{stored.Version, stored.ModRevision}).To(gomega.Equal([]int64{1, response.Header.Revision}))
		}
	}
}
