package scenarios

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"os"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// revertedSpecs put a member back from an older copy of its directory. It has then
// forgotten entries that it acknowledged, and its vote could lose them.
func (s *suite) revertedSpecs() {
	s.spec("keeps a member that is put back from before a restart from voting", tags(Quick), func(f *fixture) {
		f.setup.start(s.newest())
		members := f.leaderLast()
		reverted, witness, leader := members[0], members[1], members[2]
		must(reverted.Stop(f.ctx()))
		image := copyData(f, reverted)
		f.members.restart(reverted)
		must(witness.AwaitReady(f.ctx()))
		awaitReported(f, witness, reverted)
		witness.Kill()
		got(got(leader.Client(f.ctx())).Put(f.ctx(), "order", "paid"))
		f.cluster.Kill()
		putBack(reverted, image)

		ginkgo.By("starting the copy alone, until it has started more often than the original")
		for range 3 {
			must(reverted.Start())
			f.http.expectPage(reverted.ClientURL()+"/version", http.StatusOK)
			reverted.Kill()
		}
		must(witness.Start())
		expectReverted(got(reverted.StartRefused(f.ctx())))

		ginkgo.By("starting it again while no other member runs")
		witness.Kill()
		refuses(got(reverted.StartRefused(f.ctx())), "older copy", "member remove", "member add")
		startAll(f, witness, leader)
		replaceMember(f, reverted)
		gomega.Expect(f.kv.count("order")).To(gomega.Equal(1))
	})

	s.spec("keeps a member that is put back from an image of the same run from voting", nil, func(f *fixture) {
		f.setup.start(s.newest())
		members := f.leaderLast()
		reverted, witness, leader := members[0], members[1], members[2]
		image := imageOf(f, reverted)
		f.kv.fill(10)
		awaitReported(f, witness, reverted)
		f.cluster.Kill()
		putBack(reverted, image)
		must(witness.Start())
		expectReverted(got(reverted.StartRefused(f.ctx())))
		startAll(f, leader)
		replaceMember(f, reverted)
	})

	s.spec("stops a majority that is put back and has written since, once the member with the later data starts", nil, func(f *fixture) {
		f.setup.start(s.newest())
		members := f.leaderLast()
		reverted, untouched := members[:2], members[2]
		// Both images are of one moment, or the later would give the earlier away.
		reverted[0].Pause()
		reverted[1].Pause()
		images := []string{pausedImage(f, reverted[0]), pausedImage(f, reverted[1])}
		reverted[0].Resume()
		reverted[1].Resume()
		for _, m := range members {
			must(m.AwaitReady(f.ctx()))
		}
		f.kv.fill(10)
		for _, m := range reverted {
			awaitReported(f, untouched, m)
		}
		f.cluster.Kill()
		for i, m := range reverted {
			putBack(m, images[i])
		}
		startAll(f, reverted...)
		for range 20 {
			got(got(reverted[0].Client(f.ctx())).Put(f.ctx(), "written", "by the copies"))
		}
		for _, m := range reverted {
			m.AllowExit()
		}
		must(untouched.Start())
		for _, m := range reverted {
			exit := got(m.AwaitExit(f.ctx()))
			expectReverted(exit)
			refuses(exit, "has the later data", "start "+untouched.Name+" with --force-new-cluster")
		}
		f.eventually(untouched.Log).Should(haveLineWith("keep this member's data directory"))
		untouched.Kill()
		force(f, untouched)
		kept := got(got(untouched.Client(f.ctx())).Get(f.ctx(), filledPrefix, clientv3.WithPrefix()))
		gomega.Expect(kept.Kvs).To(gomega.HaveLen(10))
	})

	s.spec("refuses another member's data, says whose it is, and leaves both members able to start", nil, func(f *fixture) {
		f.setup.start(s.newest())
		members := f.leaderLast()
		owner, other := members[0], members[1]
		must(owner.Stop(f.ctx()))
		must(other.Stop(f.ctx()))
		own := setAside(other, "own")
		putBack(other, copyData(f, owner))
		refuses(got(other.StartRefused(f.ctx())), "holds the data of member "+owner.Name, "stand for member "+other.Name)
		putBack(other, own)
		startAll(f, owner, other)
		f.check.finish()
	})

	s.spec("stops a member that is put back under a running leader, and admits its present data again", nil, func(f *fixture) {
		f.setup.start(s.newest())
		m := f.leaderLast()[0]
		image := imageOf(f, m)
		f.kv.fill(10)
		awaitReported(f, f.leader(), m)
		must(m.Stop(f.ctx()))
		present := setAside(m, "present")
		putBack(m, image)
		expectReverted(got(m.StartRefused(f.ctx())))
		f.kv.put("key", "written meanwhile")
		putBack(m, present)
		f.members.restart(m)
		f.check.finish()
	})

	s.spec("starts a whole cluster that is put back from copies taken while it was stopped", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		f.kv.fill(10)
		want := f.check.state()
		must(c.Stop(f.ctx()))
		images := map[*cluster.Member]string{}
		for _, m := range c.Members() {
			images[m] = copyData(f, m)
		}
		must(c.Start(f.ctx()))
		f.kv.put("key", "given up")
		c.Kill()
		for m, image := range images {
			putBack(m, image)
		}
		must(c.Start(f.ctx()))
		f.check.expectRecovered(want)
	})

	s.spec("stops the first member of a forced cluster that has lost its data, once the others reach it", nil, func(f *fixture) {
		founder := f.setup.startSingle()
		must(founder.Stop(f.ctx()))
		force(f, founder)
		var others []*cluster.Member
		for voters := 2; voters <= 3; voters++ {
			others = append(others, got(f.cluster.Join(f.ctx(), f.settings(s.newest()), cluster.Voter)))
			f.admin.awaitVoters(voters)
		}
		f.kv.fill(10)
		f.cluster.Kill()
		wipe(founder)
		founder.Flags = nil
		f.members.restart(founder)
		founder.AllowExit()
		must(others[0].Start())
		refuses(got(founder.AwaitExit(f.ctx())), "at this address", "lost its data", "member add")
		others[0].Kill()
		refuses(got(founder.StartRefused(f.ctx())), "lost its data", "member add")
		startAll(f, others...)
		gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))
	})
}

// logLineSpec looks for the lines of etcd's on which Bitnami's image waits at each
// restart, with no time limit.
func (s *suite) logLineSpec() {
	s.spec("logs in etcd's words that it has reached a peer, was removed, or is in another cluster", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		members := f.leaderLast()
		removed, left, forced := members[0], members[1], members[2]
		gomega.Expect(removed.Log()).To(haveLineWith(connectedLine))
		must(removed.Stop(f.ctx()))
		must(c.Remove(f.ctx(), removed))
		got(removed.StartRefused(f.ctx()))
		gomega.Expect(removed.Log()).To(haveLineWith("permanently removed from the cluster"))

		must(forced.Stop(f.ctx()))
		forced.Flags = []string{forceFlag}
		f.members.restart(forced)
		f.eventually(left.Log).Should(haveLineWith(`"error":"cluster ID mismatch"`))
	})
}

func expectReverted(exit cluster.Exit) {
	ginkgo.GinkgoHelper()
	refuses(exit, "gone back in time", "member remove", "member add", `"level":"fatal"`)
}

// awaitReported waits until a witness has stored that a member has applied all that is committed.
func awaitReported(f *fixture, witness, m *cluster.Member) {
	ginkgo.GinkgoHelper()
	// Writes need only a quorum. Until a linearizable read, the member may have no more than its image.
	got(got(m.Client(f.ctx())).Get(f.ctx(), "any"))
	applied := got(m.Status(f.ctx())).RaftAppliedIndex
	f.eventually(func() uint64 {
		line, _, _ := bytes.Cut(got(os.ReadFile(witness.DataFile("progress"))), []byte("\n"))
		var stored struct {
			Members map[uint64]struct{ Applied uint64 }
		}
		_ = json.Unmarshal(line, &stored) // It may be being written, and is read again.
		return stored.Members[m.ID()].Applied
	}).Should(gomega.BeNumerically(">=", applied))
}

// copyData copies the directory of a stopped member, and returns the copy's path.
func copyData(f *fixture, m *cluster.Member) string {
	ginkgo.GinkgoHelper()
	image := got(os.MkdirTemp(f.dir, "image"))
	must(os.CopyFS(image, os.DirFS(m.DataDir())))
	return image
}

// imageOf is a disk snapshot of a running member.
func imageOf(f *fixture, m *cluster.Member) string {
	ginkgo.GinkgoHelper()
	m.Pause()
	defer m.Resume()
	return pausedImage(f, m)
}

func pausedImage(f *fixture, m *cluster.Member) (image string) {
	ginkgo.GinkgoHelper()
	// The signal takes effect a moment after it is sent.
	f.eventually(func() bool {
		before, err := m.Fingerprint()
		image = got(os.MkdirTemp(f.dir, "image"))
		err = errors.Join(err, os.CopyFS(image, os.DirFS(m.DataDir())))
		after, again := m.Fingerprint()
		return errors.Join(err, again) == nil && maps.Equal(before, after)
	}).Should(gomega.BeTrue())
	return image
}

func putBack(m *cluster.Member, image string) {
	ginkgo.GinkgoHelper()
	wipe(m)
	must(os.Rename(image, m.DataDir()))
}
