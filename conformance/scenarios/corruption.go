package scenarios

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
)

var compactionCheck = []string{"--compact-hash-check-enabled", "--compact-hash-check-time=20ms"}

func (s *suite) corruptionSpecs() {
	for _, release := range s.releases {
		if !reaches(release, v36) {
			continue
		}
		s.spec(fmt.Sprintf("names the member that differs after a compaction on %s, and recovers", release), tags(when(release == s.newest(), Quick)), func(w *world) {
			odd := w.startForked(release, compactionCheck...)
			w.restart(odd)
			gomega.Expect(w.alarms()).To(gomega.BeEmpty())
			leader := got(w.leader().Client(w.step()))
			got(leader.Compact(w.step(), got(leader.Put(w.step(), "later", "value")).Header.Revision))
			w.awaitCorruptionAlarm(odd)

			must(w.cluster.Remove(w.step(), odd))
			got(w.cluster.Join(w.step(), w.settings(release), cluster.Learner))
			got(leader.AlarmDisarm(w.step(), &clientv3.AlarmMember{}))
			got(leader.Put(w.step(), "writable", "again"))
			w.finish()
			gomega.Expect(w.alarms()).To(gomega.BeEmpty())
		})
	}

	s.spec("compares whole stores on a release without compaction hashes, at the start and on a schedule", nil, func(w *world) {
		odd := w.startForked(v34, "--corrupt-check-time=20ms")
		w.restart(odd)
		w.awaitCorruptionAlarm(odd)

		must(odd.Stop(w.step()))
		odd.Flags = []string{"--initial-corrupt-check"}
		refuses(got(odd.StartRefused(w.step())), "data differs", "empty data directory")
	})
}

// startForked returns a stopped member of a running cluster of three. It holds
// another value than the others at the same revision, and Raft cannot tell.
//
// No engine's files are edited. Instead history is run twice from copies of the
// directories, as when some hosts are put back from disk images. Two members
// are learners, since a sole voter reaches the same term both times.
func (w *world) startForked(release cluster.Release, flags ...string) *cluster.Member {
	ginkgo.GinkgoHelper()
	c := w.start(release, withSize(1), withFlags(append(flags, "--max-learners=2")...))
	voter := c.Members()[0]
	witness := got(c.Join(w.step(), w.settings(release), cluster.Learner))
	odd := got(c.Join(w.step(), w.settings(release), cluster.Learner))
	must(c.Stop(w.step()))
	image := filepath.Join(w.dir, "image")
	must(os.CopyFS(image, os.DirFS(voter.DataDir())))

	client := got(voter.Client(w.step()))
	w.restart(voter, odd)
	got(client.Put(w.step(), "forked", "first"))
	must(odd.AwaitReady(w.step()))
	first := got(odd.Status(w.step()))
	must(odd.Stop(w.step()))
	must(voter.Stop(w.step()))

	must(voter.Wipe())
	must(os.Rename(image, voter.DataDir()))
	w.restart(voter, witness)
	got(client.Put(w.step(), "forked", "second"))
	// Entries that change nothing take the second history well past the first.
	for range 20 {
		got(client.Delete(w.step(), "absent"))
	}
	second := got(voter.Status(w.step()))
	gomega.Expect(second.RaftTerm).To(gomega.Equal(first.RaftTerm))
	gomega.Expect(second.Header.Revision).To(gomega.Equal(first.Header.Revision))
	gomega.Expect(second.RaftIndex).To(gomega.BeNumerically(">", first.RaftIndex))
	return odd
}

func (w *world) alarms() []*etcdserverpb.AlarmMember {
	ginkgo.GinkgoHelper()
	return got(got(w.leader().Client(w.step())).AlarmList(w.step())).Alarms
}

// awaitCorruptionAlarm waits until one member is blamed, and writes stop.
func (w *world) awaitCorruptionAlarm(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	w.eventually(w.alarms).Should(gomega.HaveExactElements(gomega.And(
		gomega.HaveField("MemberID", m.ID()), gomega.HaveField("Alarm", etcdserverpb.AlarmType_CORRUPT))))
	_, err := got(w.leader().Client(w.step())).Put(w.step(), "refused", "")
	gomega.Expect(err).To(gomega.MatchError(rpctypes.ErrCorrupt))
}
