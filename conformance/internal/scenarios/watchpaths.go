package scenarios

import (
	"regexp"
	"strconv"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

func revisionSpan(first, last int64) (revisions []int64) {
	for r := first; r <= last; r++ {
		revisions = append(revisions, r)
	}
	return revisions
}

var logCutLine = regexp.MustCompile(`"compacted Raft logs".*"compact-index":(\d+)`)

// lastLogCut returns the index through which the member last cut its log.
func lastLogCut(m *cluster.Member) (index uint64) {
	for _, match := range logCutLine.FindAllStringSubmatch(m.Log(), -1) {
		index = got(strconv.ParseUint(match[1], 10, 64))
	}
	return index
}

func (s *suite) watchPathSpecs() {
	// The watches start at the member's next revision, inside what the snapshot
	// will cover, and after it.
	const inside, beyond = 20, 60

	acrossSnapshot := func(f *fixture, compact bool) {
		f.setup.start(s.newest(), withShortLog())
		members := f.leaderLast()
		away, others := members[0], members[1:]
		start := f.kv.put("key", "before")
		got(f.kv.readFrom(away, "key"))
		client := got(away.Client(f.ctx()))
		current, soon, later := f.watches.open(client, 0), f.watches.open(client, start+inside), f.watches.open(client, start+beyond)

		ginkgo.By("pausing " + away.Name + " until it needs a snapshot")
		away.Pause()
		// The restarts end the connections, in which entries would wait for it.
		for _, m := range others {
			m.Kill()
		}
		must(f.cluster.Start(f.ctx()))
		needed := got(others[0].Status(f.ctx())).RaftIndex
		writer := got(others[0].Client(f.ctx()))
		writeThrough := func(last int64) {
			for revision := int64(0); revision < last; {
				revision = got(writer.Put(f.ctx(), "key", "value")).Header.Revision
			}
		}
		writeThrough(start + 2*inside)
		if compact {
			got(writer.Compact(f.ctx(), start+inside, clientv3.WithCompactPhysical()))
		}
		writeThrough(start + beyond - 2)
		// etcd cuts its log as it applies, and does not say so.
		if !f.Control {
			for _, m := range others {
				f.eventually(func() uint64 { return lastLogCut(m) }).Should(gomega.BeNumerically(">", needed+2*inside+1))
			}
		}
		away.Resume()
		must(away.AwaitReady(f.ctx()))
		f.eventually(away.Log).Should(gomega.MatchRegexp(`(installed|applied) (a )?snapshot`))

		last := start + beyond + 5
		writeThrough(last)
		if compact {
			cancelled := f.watches.next(current)
			gomega.Expect(cancelled.Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
			gomega.Expect(cancelled.CompactRevision).To(gomega.Equal(start + inside))
		} else {
			gomega.Expect(f.watches.revisionsThrough(current, last)).To(gomega.Equal(revisionSpan(start+1, last)))
		}
		gomega.Expect(f.watches.revisionsThrough(soon, last)).To(gomega.Equal(revisionSpan(start+inside, last)))
		gomega.Expect(f.watches.revisionsThrough(later, last)).To(gomega.Equal(revisionSpan(start+beyond, last)))
		f.check.finish()
	}
	s.spec("go on in order, current and future, when their member installs a snapshot", tags(Quick, Etcd), func(f *fixture) {
		acrossSnapshot(f, false)
	})
	s.spec("end as compacted only if that snapshot lacks their next revision", tags(Etcd), func(f *fixture) {
		acrossSnapshot(f, true)
	})

	s.spec("get a delete at the compacted revision, also after a kill", tags(Etcd), func(f *fixture) {
		m := f.setup.startSingle()
		f.kv.put("key", "value")
		deleted := got(f.client().Delete(f.ctx(), "key")).Header.Revision
		got(f.client().Compact(f.ctx(), deleted, clientv3.WithCompactPhysical()))
		for range 2 {
			events := f.watches.next(f.watches.open(f.client(), deleted)).Events
			gomega.Expect(events).To(gomega.ConsistOf(gomega.HaveField("Type", clientv3.EventTypeDelete)))
			m.Kill()
			f.members.restart(m)
		}
	})
}
