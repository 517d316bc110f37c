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

	"github.com/rungkv/rung/internal/cluster"
)

var compactionCheck = []string{"--compact-hash-check-enabled", "--compact-hash-check-time=20ms"}

func (s *suite) corruptionSpecs() {
	for _, release := range []cluster.Release{v34, s.newest()} {
		s.spec(fmt.Sprintf("names a member that starts on other data on %s, with no flag, and recovers", release), tags(when(release == s.newest(), Quick)), func(f *fixture) {
			odd := startDiverged(f, release)
			must(odd.Start())
			awaitCorruptionAlarm(f, odd)
			expectNoReads(f, odd)

			leader := got(f.leader().Client(f.ctx()))
			must(f.cluster.Remove(f.ctx(), odd))
			got(f.cluster.Join(f.ctx(), f.settings(release), cluster.Learner))
			got(leader.AlarmDisarm(f.ctx(), &clientv3.AlarmMember{}))
			got(leader.Put(f.ctx(), "writable", "again"))
			f.check.finish()
			gomega.Expect(alarms(f)).To(gomega.BeEmpty())
		})
	}

	s.spec("refuses to start on other data with --initial-corrupt-check", nil, func(f *fixture) {
		odd := startDiverged(f, v34)
		odd.Flags = []string{"--initial-corrupt-check"}
		refuses(got(odd.StartRefused(f.ctx())), "data differs", "empty data directory")
	})
}

// startDiverged returns a stopped member of a running cluster of three. It holds
// another value than the others at the same revision, and Raft cannot tell.
//
// No engine's files are edited. Instead history is run twice from copies of the
// directories, as when some hosts are put back from disk images. Two members
// are learners, since a sole voter reaches the same term both times.
func startDiverged(f *fixture, release cluster.Release, flags ...string) *cluster.Member {
	ginkgo.GinkgoHelper()
	c := f.setup.start(release, withSize(1), withFlags(append(flags, "--max-learners=2")...))
	voter := c.Members()[0]
	witness := got(c.Join(f.ctx(), f.settings(release), cluster.Learner))
	odd := got(c.Join(f.ctx(), f.settings(release), cluster.Learner))
	must(c.Stop(f.ctx()))
	image := filepath.Join(f.dir, "image")
	must(os.CopyFS(image, os.DirFS(voter.DataDir())))

	// The odd member must forget the voter's later state, or it would stop the voter.
	unaware := got(os.ReadFile(odd.DataFile("progress")))

	client := got(voter.Client(f.ctx()))
	f.members.restart(voter, odd)
	got(client.Put(f.ctx(), "forked", "first"))
	must(odd.AwaitReady(f.ctx()))
	first := got(odd.Status(f.ctx()))
	must(odd.Stop(f.ctx()))
	must(voter.Stop(f.ctx()))

	must(os.WriteFile(odd.DataFile("progress"), unaware, 0o600))
	asBlockSnapshot(f, voter, func() { putBack(voter, image) })
	f.members.restart(voter, witness)
	got(client.Put(f.ctx(), "forked", "second"))
	// Entries that change nothing take the second history well past the first.
	for range 20 {
		got(client.Delete(f.ctx(), "absent"))
	}
	second := got(voter.Status(f.ctx()))
	gomega.Expect(second.RaftTerm).To(gomega.Equal(first.RaftTerm))
	gomega.Expect(second.Header.Revision).To(gomega.Equal(first.Header.Revision))
	gomega.Expect(second.RaftIndex).To(gomega.BeNumerically(">", first.RaftIndex))
	return odd
}

func alarms(f *fixture) []*etcdserverpb.AlarmMember {
	ginkgo.GinkgoHelper()
	return got(got(f.leader().Client(f.ctx())).AlarmList(f.ctx())).Alarms
}

// awaitCorruptionAlarm waits until one member is blamed, and writes stop.
func awaitCorruptionAlarm(f *fixture, m *cluster.Member) {
	ginkgo.GinkgoHelper()
	f.eventually(func() []*etcdserverpb.AlarmMember { return alarms(f) }).Should(gomega.HaveExactElements(gomega.And(
		gomega.HaveField("MemberID", m.ID()), gomega.HaveField("Alarm", etcdserverpb.AlarmType_CORRUPT))))
	_, err := got(f.leader().Client(f.ctx())).Put(f.ctx(), "refused", "")
	gomega.Expect(err).To(gomega.MatchError(rpctypes.ErrCorrupt))
}
