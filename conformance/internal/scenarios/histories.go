package scenarios

import (
	"context"
	"net/http"
	"os"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// connectedLine is what a member logs when it has reached another.
const connectedLine = "established TCP streaming connection with remote peer"

// historySpecs give members the same IDs and different data, which Raft cannot
// tell apart. The members must refuse each other, and say what to do.
func (s *suite) historySpecs() {
	s.lostDataSpecs()
	s.loneFounderSpecs()
	s.revertedSpecs()
	s.logLineSpec()

	s.spec("keeps a majority that was wiped and founded again apart from the member that was not", tags(Quick), func(f *fixture) {
		f.setup.start(s.newest())
		expectRefoundingKeptApart(f)
	})

	s.spec("refuses a directory from another life of the cluster", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		m := c.Members()[0]
		f.kv.putMany("first/", 300, "life")
		must(c.Stop(f.ctx()))
		first := setAside(m, "first")
		wipe(c.Members()[1:]...)
		must(c.Start(f.ctx()))
		f.kv.put("second", "life")
		must(m.Stop(f.ctx()))
		second := setAside(m, "second")

		must(os.Rename(first, m.DataDir()))
		refuses(got(m.StartRefused(f.ctx())), "another life", "--data-dir", "member remove", "member add")
		wipe(m)
		must(os.Rename(second, m.DataDir()))
		f.members.restart(m)
		gomega.Expect(f.kv.count("first/")).To(gomega.BeZero())
		f.check.finish()
	})

	s.spec("admits a founder that is wiped before the first election", nil, func(f *fixture) {
		c := f.setup.create(s.newest(), withSize(5))
		early := c.Members()[:2]
		for _, m := range early {
			must(m.Start())
		}
		for _, m := range early {
			f.eventually(m.Log).Should(haveLineWith(connectedLine))
		}
		early[0].Kill()
		wipe(early[0])
		must(early[0].Start())
		f.eventually(early[1].Log).Should(gomega.MatchRegexp("(?s)" + connectedLine + ".*" + connectedLine))
		must(c.Start(f.ctx()))
		f.check.finish()
	})

	if s.Earlier != "" {
		s.earlierHistorySpecs()
	}
}

func (s *suite) lostDataSpecs() {
	s.spec("refuses a member of a restored cluster that has lost its data, and admits it under a new ID", tags(Quick), func(f *fixture) {
		c := f.setup.start(s.newest())
		f.kv.fill(10)
		backup := f.backups.save()
		c.Kill()
		f.backups.restoreAll(backup)
		f.versions.awaitSettled(s.newest())

		lost := f.leaderLast()[0]
		lost.Kill()
		wipe(lost)
		refuses(got(lost.StartRefused(f.ctx())), "already started", "member remove", "member add")
		gomega.Expect(lost.DataDir()).NotTo(gomega.BeADirectory())

		ginkgo.By("restoring only that member again")
		succeeds(f.backups.tryRestore(lost, backup))
		refuses(got(lost.StartRefused(f.ctx())), "lost its data", "member remove", "member add")
		replaceMember(f, lost)
	})

	// A restored cluster has an ID that the flags of its wiped members do not give again.
	refoundUnderAnotherID := func(f *fixture) (wiped []*cluster.Member, kept *cluster.Member) {
		c := f.setup.start(s.newest())
		f.kv.fill(10)
		backup := f.backups.save()
		c.Kill()
		f.backups.restoreAll(backup)
		f.versions.awaitSettled(s.newest())
		must(c.Stop(f.ctx())) // a kill could take the state back to where no member has started
		wiped, kept = c.Members()[:2], c.Members()[2]
		wipe(wiped...)
		startAll(f, wiped...)
		return wiped, kept
	}

	s.spec("stops a wiped majority that has founded another cluster, while that holds nothing", nil, func(f *fixture) {
		wiped, kept := refoundUnderAnotherID(f)
		for _, m := range wiped {
			m.AllowExit()
		}
		must(kept.Start())
		for _, m := range wiped {
			refuses(got(m.AwaitExit(f.ctx())), "has founded another", "--force-new-cluster")
		}
		refuses(got(wiped[0].StartRefused(f.ctx())), "has founded another")
	})

	s.spec("leaves running a wiped majority that has founded another cluster and taken a write", nil, func(f *fixture) {
		wiped, kept := refoundUnderAnotherID(f)
		got(got(wiped[0].Client(f.ctx())).Put(f.ctx(), "key", "second life"))
		must(kept.Start())
		f.http.expectPage(kept.ClientURL()+"/version", http.StatusOK)
		for _, m := range wiped { // a start asks the other founders at once
			m.Kill()
			f.members.restart(m)
			gomega.Expect(got(f.kv.readFrom(m, "key")).Kvs).To(gomega.HaveLen(1))
		}
	})

	s.spec("stops a member that lost its data while the others were down, once they are back", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		f.kv.fill(10)
		c.Kill()
		lost, others := c.Members()[0], c.Members()[1:]
		wipe(lost)
		must(lost.StartMayExit())
		f.http.expectPage(lost.ClientURL()+"/version", http.StatusOK)
		startAll(f, others...)
		refuses(got(lost.AwaitExit(f.ctx())), "lost its data", "member remove", "member add")
		replaceMember(f, lost)
		gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))
	})
}

// loneFounderSpecs wipe the member from which a cluster grew, as under kubeadm.
// Its flags name no other member, and alone it would be a quorum.
func (s *suite) loneFounderSpecs() {
	grow := func(f *fixture) (founder *cluster.Member, others []*cluster.Member) {
		founder = f.setup.startSingle()
		for voters := 2; voters <= 3; voters++ {
			others = append(others, got(f.cluster.Join(f.ctx(), f.settings(s.newest()), cluster.Voter)))
			f.admin.awaitVoters(voters)
		}
		f.kv.fill(10)
		return founder, others
	}

	s.spec("refuses to found a cluster of one at an address that other members call", nil, func(f *fixture) {
		founder, _ := grow(f)
		founder.Kill()
		wipe(founder)
		// It listens for a part of the election timeout, which the suite shortens.
		founder.Flags = []string{"--heartbeat-interval=100", "--election-timeout=1000"}
		refuses(got(founder.StartRefused(f.ctx())), "lost its data", "member remove", "member add")
		replaceMember(f, founder)
	})

	s.spec("stops for good a cluster of one that was founded while its other members were down", nil, func(f *fixture) {
		founder, others := grow(f)
		id := founder.ID()
		f.cluster.Kill()
		wipe(founder)
		f.members.restart(founder)
		gomega.Expect(founder.ID()).To(gomega.Equal(id))
		founder.AllowExit()
		for _, m := range others {
			must(m.Start())
		}
		refuses(got(founder.AwaitExit(f.ctx())), "lost its data", "member remove", "member add")

		f.cluster.Kill()
		refuses(got(founder.StartRefused(f.ctx())), "lost its data", "member remove", "member add")
		startAll(f, others...)
		replaceMember(f, founder)
		gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))
	})
}

// earlierHistorySpecs mix in a released build, which keeps less of a history or none.
func (s *suite) earlierHistorySpecs() {
	s.spec("refuses a directory of the earlier build in a cluster that was founded again without it", tags("earlier"), func(f *fixture) {
		_, kept := s.refoundWithoutEarlier(f)
		for range 2 {
			refuses(got(kept.StartRefused(f.ctx())), "different histories", "member remove", "--force-new-cluster")
		}
		replaceMember(f, kept)
	})

	s.spec("keeps a directory with no history apart from a cluster that was founded again, and was down when it started", tags("earlier"), func(f *fixture) {
		wiped, kept := s.refoundWithoutEarlier(f)
		must(f.cluster.Stop(f.ctx()))
		must(kept.Start())
		f.http.expectPage(kept.ClientURL()+"/version", http.StatusOK)
		startAll(f, wiped...)
		f.eventually(kept.Log).Should(haveLineWith("different histories", "member remove"))
		f.http.expectPage(kept.ClientURL()+"/health", http.StatusServiceUnavailable)
		kept.Kill()
		replaceMember(f, kept)
	})

	s.spec("lets the earlier build found, join and roll, and then keeps histories apart", tags("earlier"), func(f *fixture) {
		const release = v36
		earlier, today := f.settings(release), f.settings(release)
		earlier.Binary = got(s.Earlier.Release(release))
		c := f.setup.startLoaded(release, func(c *cluster.Config) { c.Members = []cluster.Settings{earlier, earlier, today} })
		founders := c.Members()
		for _, settings := range []cluster.Settings{earlier, today} {
			joiner := got(c.Join(f.ctx(), settings, cluster.Voter))
			f.admin.awaitVoters(4)
			must(c.Remove(f.ctx(), joiner))
			f.admin.awaitVoters(3)
		}
		for _, binary := range []cluster.Binary{today.Binary, earlier.Binary, today.Binary} {
			for _, m := range founders {
				m.Binary = binary
			}
			f.members.restart(founders...)
		}
		f.check.finish()
		f.load.Close()
		expectRefoundingKeptApart(f)
	})
}

// refoundWithoutEarlier founds a cluster of the earlier build again, with today's and
// without one member. That one is stopped, and has no history, as under the first build.
func (s *suite) refoundWithoutEarlier(f *fixture) (wiped []*cluster.Member, kept *cluster.Member) {
	ginkgo.GinkgoHelper()
	c := f.setup.start(v36, func(c *cluster.Config) {
		for i := range c.Members {
			c.Members[i].Binary = got(s.Earlier.Release(v36))
		}
	})
	f.kv.fill(10)
	c.Kill()
	for _, m := range c.Members() {
		m.Binary = f.binary(v36)
	}
	wiped, kept = c.Members()[:2], c.Members()[2]
	must(os.RemoveAll(kept.DataFile("history")))
	wipe(wiped...)
	startAll(f, wiped...)
	return wiped, kept
}

// expectRefoundingKeptApart wipes two members of a running cluster of three,
// lets them take writes, and starts the third.
func expectRefoundingKeptApart(f *fixture) {
	ginkgo.GinkgoHelper()
	c := f.cluster
	wiped, kept := c.Members()[:2], c.Members()[2]
	f.kv.put("key", "first life")
	f.check.state()
	c.Kill()
	wipe(wiped...)
	startAll(f, wiped...)
	got(got(wiped[0].Client(f.ctx())).Put(f.ctx(), "key", "second life"))

	must(kept.Start())
	for _, m := range c.Members() {
		f.eventually(m.Log).Should(haveLineWith("different histories", "member remove", "--force-new-cluster"), "the log of %s", m)
	}
	f.http.expectPage(kept.ClientURL()+"/health", http.StatusServiceUnavailable)
	brief, cancel := context.WithTimeout(f.ctx(), 300*time.Millisecond)
	defer cancel()
	gomega.Expect(errorOf(got(kept.Client(f.ctx())).Get(brief, "key"))).To(gomega.HaveOccurred())
	for _, m := range wiped {
		gomega.Expect(got(f.kv.readFrom(m, "key")).Kvs).To(gomega.HaveExactElements(gomega.HaveField("Value", []byte("second life"))))
	}
	kept.Kill()
	replaceMember(f, kept)
}

// replaceMember follows the advice of a refusal: it removes a stopped member,
// adds one with an empty directory, and checks that all three agree.
func replaceMember(f *fixture, m *cluster.Member) {
	ginkgo.GinkgoHelper()
	must(f.cluster.Remove(f.ctx(), m))
	settings := m.Settings
	settings.Name, settings.Flags = "", nil
	got(f.cluster.Join(f.ctx(), settings, cluster.Voter))
	f.admin.awaitVoters(3)
	f.check.finish()
}

// startAll starts members that need each other for a quorum, and waits for them.
func startAll(f *fixture, members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		must(m.Start())
	}
	for _, m := range members {
		must(m.AwaitReady(f.ctx()))
	}
}

func wipe(members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		must(m.Wipe())
	}
}

// setAside renames a stopped member's data directory, and returns the new path.
func setAside(m *cluster.Member, suffix string) string {
	ginkgo.GinkgoHelper()
	path := m.DataDir() + "." + suffix
	must(os.Rename(m.DataDir(), path))
	return path
}
