package scenarios

import (
	"regexp"
	"strconv"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
)

// watchOn returns a watch of all keys that the server has confirmed. Revision 0
// is the next.
func (w *world) watchOn(client *clientv3.Client, from int64) clientv3.WatchChan {
	ginkgo.GinkgoHelper()
	watch := client.Watch(w.specContext, "", clientv3.WithPrefix(), clientv3.WithRev(from), clientv3.WithCreatedNotify())
	gomega.Expect(w.nextResponse(watch).Created).To(gomega.BeTrue())
	return watch
}

func (w *world) nextResponse(watch clientv3.WatchChan) *clientv3.WatchResponse {
	ginkgo.GinkgoHelper()
	select {
	case response, open := <-watch:
		gomega.Expect(open).To(gomega.BeTrue(), "the watch has ended")
		return &response
	case <-w.step().Done():
		ginkgo.Fail("the watch is silent")
		return nil
	}
}

// revisionsThrough returns the revisions of a watch's events, until the last.
func (w *world) revisionsThrough(watch clientv3.WatchChan, last int64) (revisions []int64) {
	ginkgo.GinkgoHelper()
	for len(revisions) == 0 || revisions[len(revisions)-1] < last {
		response := w.nextResponse(watch)
		must(response.Err())
		for _, event := range response.Events {
			revisions = append(revisions, event.Kv.ModRevision)
		}
	}
	return revisions
}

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

	acrossSnapshot := func(w *world, compact bool) {
		w.start(s.newest(), withShortLog())
		members := w.leaderLast()
		away, others := members[0], members[1:]
		start := w.store("key", "before")
		got(w.readFrom(away, "key"))
		client := got(away.Client(w.step()))
		current, soon, later := w.watchOn(client, 0), w.watchOn(client, start+inside), w.watchOn(client, start+beyond)

		ginkgo.By("pausing " + away.Name + " until it needs a snapshot")
		away.Pause()
		// The restarts end the connections, in which entries would wait for it.
		for _, m := range others {
			m.Kill()
		}
		must(w.cluster.Start(w.step()))
		needed := got(others[0].Status(w.step())).RaftIndex
		writer := got(others[0].Client(w.step()))
		writeThrough := func(last int64) {
			for revision := int64(0); revision < last; {
				revision = got(writer.Put(w.step(), "key", "value")).Header.Revision
			}
		}
		writeThrough(start + 2*inside)
		if compact {
			got(writer.Compact(w.step(), start+inside, clientv3.WithCompactPhysical()))
		}
		writeThrough(start + beyond - 2)
		// etcd cuts its log as it applies, and does not say so.
		if !w.Control {
			for _, m := range others {
				w.eventually(func() uint64 { return lastLogCut(m) }).Should(gomega.BeNumerically(">", needed+2*inside+1))
			}
		}
		away.Resume()
		must(away.AwaitReady(w.step()))
		w.eventually(away.Log).Should(gomega.MatchRegexp(`(installed|applied) (a )?snapshot`))

		last := start + beyond + 5
		writeThrough(last)
		if compact {
			cancelled := w.nextResponse(current)
			gomega.Expect(cancelled.Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
			gomega.Expect(cancelled.CompactRevision).To(gomega.Equal(start + inside))
		} else {
			gomega.Expect(w.revisionsThrough(current, last)).To(gomega.Equal(revisionSpan(start+1, last)))
		}
		gomega.Expect(w.revisionsThrough(soon, last)).To(gomega.Equal(revisionSpan(start+inside, last)))
		gomega.Expect(w.revisionsThrough(later, last)).To(gomega.Equal(revisionSpan(start+beyond, last)))
		w.finish()
	}
	s.spec("go on in order, current and future, when their member installs a snapshot", tags(Quick, Etcd), func(w *world) {
		acrossSnapshot(w, false)
	})
	s.spec("end as compacted only if that snapshot lacks their next revision", tags(Etcd), func(w *world) {
		acrossSnapshot(w, true)
	})

	s.spec("get a delete at the compacted revision, also after a kill", tags(Etcd), func(w *world) {
		m := w.startSingle()
		w.store("key", "value")
		deleted := got(w.client().Delete(w.step(), "key")).Header.Revision
		got(w.client().Compact(w.step(), deleted, clientv3.WithCompactPhysical()))
		for range 2 {
			events := w.nextResponse(w.watchOn(w.client(), deleted)).Events
			gomega.Expect(events).To(gomega.ConsistOf(gomega.HaveField("Type", clientv3.EventTypeDelete)))
			m.Kill()
			w.restart(m)
		}
	})
}
